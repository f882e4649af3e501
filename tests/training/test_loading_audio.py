"""How the loader fills a batch with audio."""

import os

import numpy as np
import pytest
import soundfile

import asrdata
from asrdata.audio.decoders import flac_kernel
from asrdata.errors import AsrDataError
from asrdata.frontend.backends import kernel
from asrdata.training import augment
from tests.helpers import row, write_audio, write_rows


def make_loader(rows, featurizer=None, **train_ds):
    write_rows("m.json", rows)
    settings = {"manifest_filepath": "m.json", "labels": list(" demorsw"), "batch_size": 8}
    return asrdata.make_dataloader({**settings, **train_ds}, featurizer=featurizer, channel=0)


@pytest.mark.parametrize("workers", [0, 1])
def test_rows_that_are_decoded_in_place_equal_those_that_are_loaded_first(workers, monkeypatch):
    for name in "a.flac", "a.wav", "a.ogg":
        write_audio(name, 2.0)
    write_audio("stereo.flac", 1.2, channels=2)
    write_audio("low.flac", 0.7, 8000)
    rows = [
        row("a.flac", 2.0),
        row("a.flac", 0.4, offset=0.77),
        row("a.wav", 0.9, offset=1.0),
        row("a.ogg", 0.6, offset=0.1),
        row("stereo.flac", 1.2),
        row("low.flac", 0.7),
    ]
    allocate = augment.allocate_audio
    monkeypatch.setattr(augment, "allocate_audio", lambda *shape: allocate(*shape).fill_(np.nan))
    [quick] = make_loader(rows, num_workers=workers)
    monkeypatch.setattr(augment.Preparation, "_leaves_unchanged", lambda *_: False)
    [plain] = make_loader(rows)

    assert quick.audio_lengths.tolist() == [32_000, 6400, 14_400, 9600, 19_200, 11_200]
    assert quick.audio.equal(plain.audio)
    expected = soundfile.read("a.flac", 6400, 12_320, dtype="float32")[0]
    np.testing.assert_array_equal(quick.audio[1], np.pad(expected, (0, 25_600)))


def test_damage_that_shows_only_on_decoding_names_its_row():
    write_audio("a.flac")
    write_audio("b.flac")
    with open("b.flac", "r+b") as file:
        file.seek(10_000)
        file.write(bytes(4))
    with pytest.raises(AsrDataError, match=r"m\.json.*2.*b\.flac is damaged"):
        list(make_loader([row("a.flac"), row("b.flac")]))


def test_workers_inherit_the_machine_code(monkeypatch):
    main_process = os.getpid()
    for module in kernel, flac_kernel:

        def compile_in_main_process(function, compile=module.compiling_in_turn):
            assert os.getpid() == main_process
            return compile(function)

        monkeypatch.setattr(module, "compiling_in_turn", compile_in_main_process)
    kernel._load_machine_code.cache_clear()
    flac_kernel.load_machine_code.cache_clear()
    write_audio("a.flac")
    batches = list(make_loader([row("a.flac")] * 16, "lhotse-fbank", num_workers=2))
    assert [batch.features.shape for batch in batches] == [(8, 100, 80)] * 2
