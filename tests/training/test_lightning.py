"""The sampler and the loader inside a real `Trainer`, with its default settings."""

import importlib
import importlib.metadata
import json
import sys
from pathlib import Path

import pytest
import torch

import asrdata
from tests.helpers import python, row, write_audio, write_rows
from tests.training.lightning_runs import EPOCHS, KINDS, PACKAGES, make_loader, train

pytestmark = pytest.mark.filterwarnings("ignore")

IDS = sorted(f"u{n}" for n in range(24))


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    folder = tmp_path_factory.mktemp("corpus")
    rows = []
    for n in range(len(IDS)):
        seconds = 0.05 + n * 7 % 17 / 100
        write_audio(folder / f"u{n}.wav", seconds, seed=n)
        rows.append(row(folder / f"u{n}.wav", round(seconds, 2), "a cab"))
    write_rows(folder / "m.json", rows)
    asrdata.convert(folder / "m.json", output=folder / "tarred", to="tarred", shards=6)
    return folder


@pytest.fixture(autouse=True)
def beside_corpus(in_empty_folder, corpus):
    for name in "m.json", "tarred":
        Path(name).symlink_to(corpus / name)


def flatten(batches):
    return [name for batch in batches for name in batch]


def split_into_epochs(batches, epochs=EPOCHS):
    steps, left_over = divmod(len(batches), epochs)
    assert left_over == 0
    return [batches[start : start + steps] for start in range(0, len(batches), steps)]


def plan_epochs(kind, workers=0, epochs=EPOCHS):
    """List what a plain loop with `set_epoch` gets."""
    loader = make_loader(kind, workers)
    planned = []
    for epoch in range(epochs):
        (loader.sampler if kind == "sampler" else loader).set_epoch(epoch)
        planned.append([list(b["ids"] if kind == "sampler" else b.ids) for b in loader])
    return planned


@pytest.mark.parametrize("package", PACKAGES)
@pytest.mark.parametrize("kind", KINDS)
def test_each_epoch_has_every_row_once_in_a_new_order(package, kind):
    epochs = split_into_epochs(train(package, make_loader(kind), max_epochs=6), 6)
    assert [sorted(flatten(epoch)) for epoch in epochs] == [IDS] * 6
    assert len({tuple(flatten(epoch)) for epoch in epochs}) == 6


@pytest.mark.parametrize("package", PACKAGES)
@pytest.mark.parametrize("kind", KINDS)
def test_limited_epochs_each_begin_a_new_order(package, kind):
    seen = train(package, make_loader(kind), limit_train_batches=3)
    assert split_into_epochs(seen) == [epoch[:3] for epoch in plan_epochs(kind)]


# Each run is broken in mid-epoch, at an epoch's last batch, after validating, and at its very end.
RUNS = {
    "epochs": {},
    "limit": {"limit_train_batches": 4, "validate": True},
    "steps": {"max_steps": 23, "validate": True},
    "steps and limit": {"max_steps": 16, "limit_train_batches": 0.7},
    "accumulation": {"accumulate_grad_batches": 2},
}


@pytest.mark.parametrize(
    ("package", "kind", "workers", "run"),
    [
        (PACKAGES[(row + column) % 2], kind, 2 * (row == column), run)
        for row, kind in enumerate(KINDS)
        for column, run in enumerate(RUNS)
    ],
)
def test_a_resumed_run_gets_the_batches_of_the_unbroken_one(package, kind, workers, run):
    settings = RUNS[run]
    whole = train(package, make_loader(kind, workers), save_to="saved", **settings)
    steps = min(int(path.stem.split("-")[1]) for path in Path("saved").glob("epoch-*"))
    points = [("batch", steps + 2), ("batch", steps), ("epoch", 2 * steps)]
    if settings.get("validate"):
        points.append(("validation", steps))
    for point, done in points:
        checkpoint = f"saved/{point}-{done}.ckpt"
        rest = train(package, make_loader(kind, workers), resume=checkpoint, **settings)
        assert rest == whole[done:], checkpoint


@pytest.mark.parametrize(("kind", "workers"), [("sampler", 2), ("tarred", 0)])
def test_a_chain_of_jobs_that_each_stop_at_max_steps_is_one_run(kind, workers):
    seen, checkpoint = [], None
    for steps in 3, 5, 13, 20:
        loader = make_loader(kind, workers)
        seen += train(PACKAGES[0], loader, max_steps=steps, resume=checkpoint, save_to=steps)
        checkpoint = f"{steps}/end.ckpt"
    assert seen == flatten(plan_epochs(kind, workers, epochs=4))[:20]


# At the fifth restart, Lightning's own counters are too far off to place a sampler without a state.
@pytest.mark.parametrize(("kind", "jobs"), [("sampler", 5), ("planned", 6)])
def test_a_run_can_be_interrupted_again_and_again(kind, jobs):
    whole = flatten(plan_epochs(kind))
    steps = len(whole) // EPOCHS
    done, checkpoint = 0, None
    for job, more in enumerate([2, 2, steps - 4, 3, steps - 3, 1][:jobs]):
        rest = train(PACKAGES[1], make_loader(kind), resume=checkpoint, save_to=f"job{job}")
        assert rest == whole[done:], checkpoint
        done, checkpoint = done + more, f"job{job}/batch-{more}.ckpt"


@pytest.mark.parametrize("kind", ["sampler", "planned"])
def test_shorter_epochs_after_a_finished_one_lose_no_epoch(kind):
    train(PACKAGES[0], make_loader(kind), max_epochs=2, limit_train_batches=6, save_to="saved")
    rest = train(
        PACKAGES[0], make_loader(kind), limit_train_batches=3, resume="saved/epoch-12.ckpt"
    )
    assert rest == plan_epochs(kind)[2][:3]


def test_a_run_by_steps_takes_other_settings_after_a_finished_epoch():
    train(PACKAGES[0], make_loader("fixed"), max_steps=13, save_to="saved")
    rest = train(PACKAGES[0], make_loader("planned"), max_steps=40, resume="saved/epoch-12.ckpt")
    assert sorted(flatten(rest[: len(make_loader("planned"))])) == IDS
    with pytest.raises(asrdata.AsrDataError, match="Start from a new epoch"):
        train(PACKAGES[0], make_loader("planned"), max_steps=40, resume="saved/batch-8.ckpt")


@pytest.mark.parametrize("kind", ["sampler", "planned"])
def test_a_hook_may_choose_other_epochs_also_after_resuming(kind):
    class SecondStage(importlib.import_module(PACKAGES[0]).Callback):
        def on_train_epoch_start(self, trainer, _):
            loader = trainer.train_dataloader
            (loader.sampler if kind == "sampler" else loader).set_epoch(trainer.current_epoch + 2)

    epochs = plan_epochs(kind, epochs=5)
    hooks = {"callbacks": [SecondStage()]}
    assert train(PACKAGES[0], make_loader(kind), save_to="saved", **hooks) == flatten(epochs[2:])
    checkpoint = f"saved/epoch-{len(epochs[0])}.ckpt"
    assert train(PACKAGES[0], make_loader(kind), resume=checkpoint, **hooks) == flatten(epochs[3:])


@pytest.mark.parametrize("kind", ["sampler", "planned"])
def test_a_hook_that_reads_the_loader_takes_nothing_from_training(kind):
    class Reader(importlib.import_module(PACKAGES[0]).Callback):
        def on_train_start(self, trainer, _):
            assert list(trainer.train_dataloader)

    whole = flatten(plan_epochs(kind))
    hooks = {"callbacks": [Reader()]}
    assert train(PACKAGES[0], make_loader(kind), save_to="saved", **hooks) == whole
    assert train(PACKAGES[0], make_loader(kind), resume="saved/batch-3.ckpt", **hooks) == whole[3:]


@pytest.mark.parametrize("kind", ["sampler", "planned"])
def test_a_loader_that_is_cycled_beside_a_longer_one_resumes(kind):
    if importlib.metadata.version("lightning").startswith("2.2."):
        pytest.xfail("On Lightning 2.2, such a loader goes on with other batches.")

    def make_loaders():
        return [torch.utils.data.DataLoader(range(14)), make_loader(kind)]

    whole = train(PACKAGES[0], make_loaders(), max_epochs=2, save_to="saved")
    for done in 4, 12, 17:
        checkpoint = f"saved/batch-{done}.ckpt"
        assert train(PACKAGES[0], make_loaders(), max_epochs=2, resume=checkpoint) == whole[done:]


def test_overfit_batches_is_refused_with_the_way_round_it():
    with pytest.raises(asrdata.AsrDataError, match="limit_train_batches instead"):
        train(PACKAGES[0], make_loader("fixed"), overfit_batches=2)


def test_a_sampler_that_one_trainer_has_used_serves_the_next():
    loader = make_loader("sampler", workers=2)
    first = train(PACKAGES[0], loader, max_epochs=2)
    assert train(PACKAGES[0], loader, max_epochs=2) == first


def test_an_epoch_that_the_user_chose_is_counted_on_from():
    loader = make_loader("planned")
    loader.set_epoch(1)
    seen = train(PACKAGES[0], loader, max_epochs=2, limit_train_batches=2)
    assert split_into_epochs(seen, 2) == [epoch[:2] for epoch in plan_epochs("planned")[1:]]


def test_fabric_goes_on_from_a_loaded_state():
    from lightning.fabric import Fabric

    epochs = plan_epochs("planned")
    loader = make_loader("planned")
    loader.load_state_dict({**loader.state_dict(), "epoch": 1, "step": 2})
    wrapped = Fabric(accelerator="cpu").setup_dataloaders(loader)
    assert [list(batch.ids) for batch in wrapped] == epochs[1][2:]
    assert [list(batch.ids) for batch in wrapped] == epochs[2]


@pytest.mark.parametrize("package", PACKAGES)
@pytest.mark.parametrize("precision", ["bf16-true", "bf16-mixed", "16-true", "64-true"])
@pytest.mark.parametrize("kind", ["sampler", "planned"])
def test_every_precision_trains(package, precision, kind):
    seen = train(package, make_loader(kind), max_epochs=1, precision=precision)
    assert sorted(flatten(seen)) == IDS


@pytest.mark.parametrize("package", PACKAGES)
def test_the_loader_serves_prediction(package):
    lightning = importlib.import_module(package)

    class Model(lightning.LightningModule):
        def predict_step(self, batch):
            return batch.ids

    trainer = lightning.Trainer(accelerator="cpu", logger=False, enable_progress_bar=False)
    assert sorted(flatten(trainer.predict(Model(), make_loader("fixed")))) == IDS


@pytest.mark.parametrize("package", PACKAGES)
def test_the_padding_callback_is_a_callback_under_both_names(package):
    callback = asrdata.PaddingCallback()
    assert isinstance(callback, importlib.import_module(package).Callback)
    assert train(package, make_loader("fixed"), max_epochs=1, callbacks=[callback])


def test_two_processes_share_each_epoch_and_resume():
    interface = "lo0" if sys.platform == "darwin" else "lo"
    job = python(
        Path(__file__).with_name("lightning_runs.py"), env={"GLOO_SOCKET_IFNAME": interface}
    )
    assert job.returncode == 0, job.stderr
    ranks = [json.loads(Path(f"rank-{rank}.json").read_text()) for rank in range(2)]
    names = [f"{package}-{kind}" for package in PACKAGES for kind in KINDS]
    assert len(ranks[0]) == 4 * len(names) + 1
    for name in names:
        first, second = (split_into_epochs(runs[f"{name} whole"]) for runs in ranks)
        assert len(first[0]) == len(second[0])
        together = [flatten(ours + theirs) for ours, theirs in zip(first, second, strict=True)]
        assert [sorted(ids) for ids in together] == [IDS] * EPOCHS, name
        assert len(set(map(tuple, together))) == EPOCHS
        for runs, epochs in zip(ranks, (first, second), strict=True):
            assert runs[f"{name} from batch"] == epochs[1][2:] + epochs[2], name
            assert runs[f"{name} from epoch"] == epochs[2], name
            assert runs[f"{name} limited"] == flatten(epoch[:2] for epoch in epochs), name
    assert sorted(flatten(ranks[0]["unsplit"] + ranks[1]["unsplit"])) == IDS


def test_the_batch_is_cast_like_any_other():
    from lightning.pytorch.plugins import HalfPrecision

    batch = HalfPrecision("bf16-true").convert_input(next(iter(make_loader("fixed"))))
    assert batch.audio.dtype == torch.bfloat16
    assert batch.audio_lengths.dtype == torch.int64
