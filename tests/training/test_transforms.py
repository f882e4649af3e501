import numpy as np
import pytest
import soundfile
import torch

import asrdata
from tests.helpers import noise, row, write_audio, write_rows

EVERYTHING = {"speed": {"sr": 16_000, "num_rates": -1}, "gain": {"prob": 0.5}, "white_noise": {}}


@pytest.fixture(autouse=True)
def clean(in_empty_folder):
    write_rows("m.json", [row(id=f"u{n}") for n in range(24)])
    return torch.tensor(write_audio("a.wav")[0])


def by_id(model=None, epoch=0, **train_ds):
    config = {
        "train_ds": {"manifest_filepath": "m.json", "batch_size": 6, **train_ds},
        **(model or {}),
    }
    loader = asrdata.make_dataloader(config, featurizer=bool(model))
    loader.set_epoch(epoch)
    return {
        name: (batch.features if model else batch.audio)[
            n, : (batch.feature_lengths if model else batch.audio_lengths)[n]
        ]
        for batch in loader
        for n, name in enumerate(batch.ids)
    }


def decibels(samples):
    return 10 * samples.square().mean().log10().item()


def test_transforms_follow_from_the_epoch_and_the_row_alone():
    model = {"preprocessor": {"dither": 0.01}, "spec_augment": {"freq_masks": 1, "time_masks": 1}}
    first = by_id(model, augmentor=EVERYTHING)
    again = by_id(model, augmentor=EVERYTHING, batch_size=5, shuffle=True, num_workers=2)
    later = by_id(model, 1, augmentor=EVERYTHING)
    assert len(first) == 24
    torch.testing.assert_close(again, first, atol=1e-4, rtol=0)
    assert not any(torch.equal(later[name], first[name]) for name in first)
    dithered = by_id({"preprocessor": {"dither": 0.01}})
    assert not torch.equal(dithered["u0"], dithered["u1"])


def test_speed_is_discrete_or_a_range_and_stays_within_the_budget():
    assert {len(x) for x in by_id(augmentor={"speed": {"num_rates": 3}}).values()} == {
        14_400,
        16_000,
        17_600,
    }
    train_ds = {"manifest_filepath": "m.json", "batch_duration": 5, "augmentor": EVERYTHING}
    batches = list(asrdata.make_dataloader(train_ds))
    assert len({int(n) for batch in batches for n in batch.audio_lengths}) > 20
    assert max(batch.audio.numel() for batch in batches) <= 5 * 16_000


def test_gain_and_noise_have_the_levels_asked_for(clean):
    write_audio("hum.wav", 0.3, seed=9)
    write_rows("noise.json", [row("hum.wav", 0.3)])
    louder = by_id(augmentor={"gain": {"min_gain_dbfs": 6, "max_gain_dbfs": 6}})["u0"]
    white = by_id(augmentor={"white_noise": {"min_level": -40, "max_level": -40}})["u0"]
    mixed = by_id(
        augmentor={"noise": {"manifest_path": "noise.json", "min_snr_db": 12, "max_snr_db": 12}}
    )["u0"]
    levels = (
        decibels(louder) - decibels(clean),
        decibels(white - clean),
        decibels(clean) - decibels(mixed - clean),
    )
    assert levels == pytest.approx((6, -40, 12), abs=0.2)
    with pytest.warns(asrdata.AsrDataWarning, match="impulse is not applied"):
        assert torch.equal(by_id(augmentor={"impulse": {}, "gain": {"prob": 0}})["u0"], clean)


@pytest.mark.parametrize(
    ("masks", "rows", "columns"),
    [
        ({"freq_masks": 1, "freq_width": 9}, 100, 9),
        ({"time_masks": 1, "time_width": 0.05}, 5, 64),
        ({"rect_masks": 1}, 5, 20),
    ],
)
def test_spec_augment_masks_are_no_wider_than_asked(masks, rows, columns):
    masked = [
        x == 0 for x in by_id({"preprocessor": {"features": 64}, "spec_augment": masks}).values()
    ]
    extents = np.array([(mask.any(1).sum(), mask.any(0).sum()) for mask in masked])
    assert (extents.max(0) <= (rows, columns)).all()
    assert (extents.max(0) >= (0.7 * rows, 0.7 * columns)).all()


def test_trim_silence():
    soundfile.write("a.wav", np.pad(noise(0.25)[:, 0], 6000), 16_000)
    assert 4000 < len(by_id(trim_silence=True)["u0"]) < 4000 + 2048 + 512
