"""A small run that NeMo can train, and the changes that make it refuse one."""

import copy
from pathlib import Path

from tests.helpers import read_rows, row, wav_bytes, write_audio, write_rows, write_tar
from tests.tokenizer_files import train_model, write_tokenizer

MODULES = "nemo.collections.asr.modules"
CONFORMER = {
    "_target_": f"{MODULES}.ConformerEncoder",
    "feat_in": 16,
    "n_layers": 1,
    "d_model": 8,
    "n_heads": 1,
    "subsampling": "dw_striding",
    "subsampling_factor": 8,
}
WAV2VEC = {
    "_target_": f"{MODULES}.wav2vec_modules.ConvFeatureEncoder",
    "embedding_dim": 16,
    "conv_layers": [
        {"emb_dim": 4, "kernel_size": kernel, "stride": stride}
        for kernel, stride in [(10, 5), *[(3, 2)] * 4, (2, 2), (2, 2)]
    ],
}
MFCC = {"_target_": f"{MODULES}.AudioToMFCCPreprocessor", "n_mfcc": 16}

LHOTSE = ["++model.train_ds.use_lhotse=true"]
STEPS, OWN_SAMPLER = "++trainer.max_steps=2", "++trainer.use_distributed_sampler=false"
DDP, BATCHES = "++trainer.strategy=ddp", "++trainer.limit_train_batches=2"
TARRED = [
    "model.train_ds.manifest_filepath=tarred.json",
    "++model.train_ds.tarred_audio_filepaths=audio_0.tar",
]
BLEND = (
    "++model.train_ds.input_cfg=[{type:nemo,manifest_filepath:train.json},"
    "{type:nemo_tarred,manifest_filepath:tarred.json,tarred_audio_filepaths:audio_0.tar}]"
)
SEMI_SORTED = "++model.train_ds.use_semi_sorted_batching=true"
CUTS = "++model.train_ds.cuts_path=cuts.jsonl"
INTERVAL = "++trainer.val_check_interval=3"
STEREO = "model.train_ds.manifest_filepath=stereo.json"
TARRED_STEREO = [
    "model.train_ds.manifest_filepath=tarred_stereo.json",
    "++model.train_ds={is_tarred:true,tarred_audio_filepaths:stereo_0.tar}",
]
ONE_BUCKET = ["++model.train_ds.use_bucketing=true", "++model.train_ds.num_buckets=1"]
VALIDATE_WITH_LHOTSE = "++model.validation_ds.use_lhotse=true"

# Each launch line, with words of the error that `check` gives, or None if NeMo trains on it.
LAUNCHES = {
    "classic": ([], None),
    "lhotse": ([*LHOTSE, STEPS], None),
    "no_steps": (LHOTSE, "Add ++trainer.max_steps"),
    "no_schedule": ([*LHOTSE, "~model.optim.sched"], None),
    "steps_in_schedule": ([*LHOTSE, "++model.optim.sched.max_steps=2"], None),
    "ddp": ([*LHOTSE, STEPS, DDP], "use_distributed_sampler=false"),
    "ddp_own_sampler": ([*LHOTSE, STEPS, DDP, OWN_SAMPLER], None),
    "ddp_validation": ([VALIDATE_WITH_LHOTSE, DDP], "use_distributed_sampler=false"),
    "share_of_batches": ([*LHOTSE, STEPS, "++trainer.limit_train_batches=0.5"], "limit_train"),
    "share_of_epoch": ([*LHOTSE, STEPS, "++trainer.val_check_interval=0.5"], "val_check_interval"),
    "share_of_limited_epoch": ([*LHOTSE, STEPS, BATCHES, "++trainer.val_check_interval=0.5"], None),
    "validation_beyond_limit": ([*LHOTSE, STEPS, BATCHES, INTERVAL], "an epoch's 2 batches"),
    "validation_across_epochs": (
        [BATCHES, INTERVAL, "++trainer.check_val_every_n_epoch=null"],
        None,
    ),
    "misspelt_trainer_key": (["++trainer.max_step=2"], "Did you mean max_steps?"),
    "no_batches": (["++trainer.limit_train_batches=0"], "nothing is trained"),
    "two_warmups": (["++model.optim.sched={warmup_steps:1,warmup_ratio:0.1}"], "warmup_steps=null"),
    "share_of_validation": ([VALIDATE_WITH_LHOTSE, "++trainer.limit_val_batches=0.5"], "limit_val"),
    "tarred": ([*LHOTSE, *TARRED, STEPS], "Add ++trainer.limit_train_batches"),
    "tarred_limited": ([*LHOTSE, *TARRED, STEPS, DDP, BATCHES], None),
    "blend": ([*LHOTSE, BLEND, STEPS, BATCHES], "blend tarred and plain"),
    "no_shuffle": (["~model.train_ds.shuffle"], "++model.train_ds.shuffle=true"),
    "no_shuffle_in_tests": (["~model.test_ds.shuffle"], "++model.test_ds.shuffle=false"),
    "semi_sorted": ([SEMI_SORTED], "drop_last=false"),
    "semi_sorted_with_key": ([SEMI_SORTED, "++model.train_ds.drop_last=false"], None),
    "manifest_as_cuts": (
        [*LHOTSE, STEPS, "++model.train_ds.cuts_path=train.json"],
        "holds no cuts",
    ),
    "cuts_as_manifest": (["model.train_ds.manifest_filepath=cuts.jsonl"], "Name it as cuts_path"),
    "cuts": ([*LHOTSE, STEPS, CUTS], None),
    "cuts_classic": ([CUTS, "model.train_ds.manifest_filepath=null"], "use_lhotse=true"),
    "narrow_encoder": (["model.encoder.feat_in=12"], "encoder.feat_in=16"),
    "open_validation": (["model.validation_ds.manifest_filepath=???"], "left open"),
    "open_tokenizer": (["model.tokenizer.dir=???"], "model.tokenizer.dir=..."),
    "missing_test_set": (["model.test_ds.manifest_filepath=gone.json"], "test_ds: "),
    "lhotse_test_without_data": (["++model.test_ds.use_lhotse=true"], "~model.test_ds"),
    "validation_without_audio": (["model.validation_ds.manifest_filepath=lost.json"], "lost.wav"),
    "stereo": ([STEREO], "of multi_channel"),
    "stereo_averaged": ([STEREO, "++model.train_ds.channel_selector=average"], None),
    "tarred_stereo": (
        [*TARRED_STEREO, "++model.train_ds.channel_selector=average"],
        "of nemo_fails",
    ),
    "tokenizer_without_list": (["model.tokenizer.dir=bare"], "needs a vocab.txt in bare"),
    "tokenizer_as_file": (["model.tokenizer.dir=tokenizers/en/tokenizer.model"], "be a folder"),
    "one_bucket": ([*LHOTSE, STEPS, *ONE_BUCKET], "num_buckets: 1"),
    "one_bounded_bucket": ([*LHOTSE, STEPS, *ONE_BUCKET, "++model.train_ds.max_duration=9"], None),
    "blank_line": ([*LHOTSE, STEPS, "model.train_ds.manifest_filepath=gap.json"], "of nemo_fails"),
    "blank_line_classic": (["model.train_ds.manifest_filepath=gap.json"], None),
}


def describe_cut(row):
    name, seconds = row["audio_filepath"], row["duration"]
    span = {"id": name, "start": 0, "duration": seconds, "channel": 0}
    recording = {
        "id": name,
        "sources": [{"type": "file", "channels": [0], "source": name}],
        "sampling_rate": 16_000,
        "num_samples": round(seconds * 16_000),
        "duration": seconds,
    }
    supervision = {**span, "recording_id": name, "text": row["text"]}
    return {**span, "type": "MonoCut", "recording": recording, "supervisions": [supervision]}


def write_run():
    """Writes the data and the tokenizer of a run, and returns its config."""
    texts = ["the fox", "a lazy dog", "the dog", "over the fox", "brown", "a quick dog"]
    rows = [row(f"{n}.wav", text=text) for n, text in enumerate(texts)]
    for seed, each in enumerate(rows):
        write_audio(each["audio_filepath"], seed=seed)
    write_rows("train.json", rows[:4])
    write_rows("cuts.jsonl", [describe_cut(each) for each in rows[:4]])
    write_rows("dev.json", rows[4:])
    write_rows("gap.json", [*rows[:2], "", *rows[2:4]])
    write_rows("lost.json", [row("lost.wav", text="brown")])
    write_audio("stereo.wav", channels=2)
    write_rows("stereo.json", [rows[0], row("stereo.wav", text="the dog")])
    write_tar("audio_0.tar", {f"t{n}.wav": wav_bytes(seed=10 + n) for n in range(4)})
    write_rows("tarred.json", [row(f"t{n}.wav", text=texts[n], shard_id=0) for n in range(4)])
    stereo = Path("stereo.wav").read_bytes()
    write_tar("stereo_0.tar", {f"t{n}.wav": stereo for n in range(4)})
    write_rows("tarred_stereo.json", read_rows("tarred.json"))
    Path("bare").mkdir(exist_ok=True)
    Path("bare/tokenizer.model").write_bytes(train_model("en"))
    loader = {"sample_rate": 16_000, "batch_size": 2, "shuffle": False, "num_workers": 0}
    return {
        "model": {
            "sample_rate": 16_000,
            "train_ds": {"manifest_filepath": "train.json", **loader},
            "validation_ds": {"manifest_filepath": "dev.json", **loader},
            "test_ds": {"manifest_filepath": None, **loader},
            "tokenizer": write_tokenizer("en"),
            "preprocessor": {
                "_target_": f"{MODULES}.AudioToMelSpectrogramPreprocessor",
                "features": 16,
            },
            "encoder": copy.deepcopy(CONFORMER),
            "decoder": {
                "_target_": f"{MODULES}.ConvASRDecoder",
                "feat_in": None,
                "num_classes": -1,
                "vocabulary": [],
            },
            "optim": {"name": "adamw", "lr": 0.001, "sched": {"name": "CosineAnnealing"}},
        },
        "trainer": {"devices": 1, "max_epochs": 1},
    }
