"""`python -m benchmarks.quality`: padding and accuracy, which do not depend on the machine."""

from collections import defaultdict
from pathlib import Path

import numpy as np

import asrdata
from benchmarks.data import REAL_DATA, ROWS, bench_folder, lengths_manifest
from tests.frontend.golden import golden_cases

TRAIN_CLEAN_100_ROWS = 28_539


def padding(folder: Path) -> None:
    print("| Rows | Sampler | Audio | Tokens | Steps | Largest B·T | Mates |")
    print("|---|---|---|---|---|---|---|")
    for rows in TRAIN_CLEAN_100_ROWS, ROWS:
        source = lengths_manifest(folder, rows)
        results = {
            "Lhotse's": asrdata.padding(source),
            "Lhotse's, after `tune`": asrdata.tune(source, sampler={"num_buckets": 30}).after,
            "planned": asrdata.padding(source, sampler={"kind": "planned"}),
            "planned, 4 token buckets": asrdata.padding(
                source, sampler={"kind": "planned", "token_buckets": 4}
            ),
        }
        for name, run in results.items():
            print(
                f"| {rows:,} | {name} | {run.audio:.2%} | {run.tokens:.1%} | {run.steps:,} "
                f"| {run.largest_padded_seconds:.0f} s | {run.mates:.1%} |"
            )


def accuracy(folder: Path) -> None:
    errors = defaultdict(list)
    for name, featurizer, audio, golden in golden_cases(REAL_DATA.parent):
        ours = featurizer(audio[None])[0][0].numpy()
        errors[name.partition("_")[0]].append(np.abs(ours - golden))
    print("\n| Peer's convention | Frames | Mean error | Largest error |\n|---|---|---|---|")
    for name, clips in errors.items():
        mean, most = max(clip.mean() for clip in clips), max(clip.max() for clip in clips)
        print(f"| `{name}` | {sum(map(len, clips)):,} | {mean:.1e} | {most:.1e} |")

    asrdata.prepare("librispeech", REAL_DATA / "LibriSpeech", output=folder / "librispeech")
    result = asrdata.stats(folder / "librispeech/train-clean-100.json")
    golden = np.load(REAL_DATA.parent / "golden/stats/train-clean-100_nemo.npz")
    most = max(
        np.abs(getattr(getattr(result, estimator), name) - golden[f"{estimator}_{name}"]).max()
        for estimator in ("pooled", "utterance")
        for name in ("mean", "std")
    )
    print(f"\nStatistics of {result.rows.utterances} utterances are within {most:.1e} of NeMo's.")


if __name__ == "__main__":
    padding(bench_folder())
    accuracy(bench_folder())
