"""Real Lightning runs that note the ids which `training_step` receives.

As a script, it trains on two processes that Lightning itself starts.
"""

import importlib
import json
import logging
import sys
import warnings
from pathlib import Path

import torch

import asrdata

PACKAGES = ("lightning.pytorch", "pytorch_lightning")
KINDS = ("sampler", "fixed", "planned", "tarred")
EPOCHS = 3


class IdsOfCuts:
    def __getitem__(self, cuts):
        return {"ids": [cut.id for cut in cuts], "audio": torch.ones(len(cuts), 1)}


def make_loader(kind, workers=0, **ranks):
    """Build a loader over m.json or its tarred copy, with no word about the trainer."""
    if kind == "sampler":
        sampler = asrdata.PlannedSampler("m.json", batch_duration=0.5, num_buckets=2, **ranks)
        return torch.utils.data.DataLoader(
            IdsOfCuts(), sampler=sampler, batch_size=None, num_workers=workers
        )
    limit = {"batch_size": 4} if kind == "fixed" else {"batch_duration": 0.5, "num_buckets": 2}
    train_ds = {
        "manifest_filepath": "tarred" if kind == "tarred" else "m.json",
        "labels": list("abc "),
        "shuffle": True,
        "shuffle_n": 9,
        "num_workers": workers,
        **limit,
    }
    return asrdata.make_dataloader(train_ds, **ranks)


def train(package, loader, *, resume=None, save_to=None, validate=False, callbacks=(), **settings):
    """Fit a model, and return the ids of each batch.

    With `save_to`, a checkpoint is written at each point where Lightning's own callbacks write
    one, named after the point and the number of batches that this run has trained on.
    """
    lightning = importlib.import_module(package)
    seen = []

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.ones(1))

        def training_step(self, batch, _index):
            batch = batch[-1] if isinstance(batch, list) else batch  # of several loaders
            fields = batch if isinstance(batch, dict) else vars(batch)
            seen.append(list(fields["ids"]))
            return (fields["audio"] * self.weight).mean()

        def validation_step(self, batch, _index):
            pass

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    class Saver(lightning.Callback):
        def on_train_batch_end(self, trainer, *_):
            trainer.save_checkpoint(f"{save_to}/batch-{len(seen)}.ckpt")

        def on_validation_end(self, trainer, _):
            trainer.save_checkpoint(f"{save_to}/validation-{len(seen)}.ckpt")

        def on_train_epoch_end(self, trainer, _):
            trainer.save_checkpoint(f"{save_to}/epoch-{len(seen)}.ckpt")

        def on_train_end(self, trainer, _):
            trainer.save_checkpoint(f"{save_to}/end.ckpt")

    if "max_steps" not in settings:
        settings.setdefault("max_epochs", EPOCHS)
    logging.getLogger(package).setLevel(logging.ERROR)
    trainer = lightning.Trainer(
        accelerator="cpu",
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
        num_sanity_val_steps=0,
        limit_val_batches=int(validate),
        callbacks=[*callbacks, *([Saver()] if save_to else [])],
        **settings,
    )
    validation = torch.utils.data.DataLoader([0, 1]) if validate else None
    trainer.fit(Model(), loader, validation, ckpt_path=resume)
    return seen


def train_on_two_ranks():
    # As in most scripts, the loaders exist before Lightning has started the second process.
    loaders = {
        (package, kind): [make_loader(kind, workers=int(run == 2)) for run in range(4)]
        for package in PACKAGES
        for kind in KINDS
    }
    unsplit = make_loader("sampler", rank=0, world_size=1)
    ddp = {"strategy": "ddp", "devices": 2}
    runs = {}
    for (package, kind), (whole, from_batch, from_epoch, limited) in loaders.items():
        folder = f"{package}-{kind}"
        runs[f"{folder} whole"] = train(package, whole, save_to=folder, **ddp)
        steps = len(runs[f"{folder} whole"]) // EPOCHS
        resume = f"{folder}/batch-{steps + 2}.ckpt"
        runs[f"{folder} from batch"] = train(package, from_batch, resume=resume, **ddp)
        resume = f"{folder}/epoch-{2 * steps}.ckpt"
        runs[f"{folder} from epoch"] = train(package, from_epoch, resume=resume, **ddp)
        runs[f"{folder} limited"] = train(package, limited, limit_train_batches=2, **ddp)
    runs["unsplit"] = train(PACKAGES[0], unsplit, max_epochs=1, **ddp)
    Path(f"rank-{torch.distributed.get_rank()}.json").write_text(json.dumps(runs))
    torch.distributed.barrier()


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    sys.exit(train_on_two_ranks())
