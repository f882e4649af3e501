"""Where the settings pad every row to one length, the step gets rows of that length."""

import pytest
from lhotse.dataset import AudioSamples, K2SpeechRecognitionDataset

import asrdata
from tests.helpers import RATE, row, write_audio, write_rows


@pytest.mark.parametrize(
    ("options", "sampler"),
    [
        ({}, {}),
        ({"synthetic": True}, {}),
        ({"dry_run": True}, {}),
        ({"search": True}, {}),
        (
            {"dataset": K2SpeechRecognitionDataset(input_strategy=AudioSamples())},
            {"min_speed": 0.9},
        ),
    ],
    ids=["real", "synthetic", "dry run", "search", "dataset"],
)
def test_every_probe_has_the_length_that_is_reported(options, sampler):
    write_audio("a.wav", 0.5)
    write_rows("m.json", [row(duration=0.5, id=f"u{n}") for n in range(4)])
    widths = set()

    def step(batch):
        widths.add((batch["inputs"] if "dataset" in options else batch.audio).shape[1])

    result = asrdata.oom(
        "m.json",
        step=lambda device: step,
        sampler={"kind": "dynamic", "batch_size": 2, "pad_duration": 3, **sampler},
        device="cpu",
        memory_limit="4MiB",
        **options,
    )
    assert all(batch.longest_seconds == 3 for batch in result.batches.values())
    assert widths == {3 * RATE}
