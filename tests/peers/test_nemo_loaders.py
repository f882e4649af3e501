"""Our account of NeMo's two loaders, against the real ones.

`ASRDATA_RANDOM_CONFIGS` multiplies the number of random configs.
"""

import io
import os

import numpy as np
import pytest
import soundfile

import asrdata
from asrdata.api.inputs import open_inputs
from asrdata.config.nemo import keys
from asrdata.diagnostics.batches.run import read_run
from tests.helpers import durations, row, write_rows, write_tar
from tests.peers import loader_configs as configs
from tests.peers.loader_configs import Dice

pytestmark = pytest.mark.peer
TIMES = int(os.environ.get("ASRDATA_RANDOM_CONFIGS", "1"))
LOW_RATE = 100  # keeps thousands of real files small


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    """A small corpus for exact comparisons, and a large one for statistical ones."""
    made = {}
    with pytest.MonkeyPatch.context() as patch:
        for name, scale in ("small", 1), ("large", 30):
            made[name] = tmp_path_factory.mktemp(name)
            patch.chdir(made[name])
            configs.write_corpus(scale)
            configs.write_tarred_manifests("t", 200 * scale, 5)
            configs.write_tarred_manifests("u", 100 * scale, 6)
        # The rows of a shard are sorted, so that it shows whether the loader shuffles them.
        write_tarred_set("short", np.sort(durations(1600, 7).clip(max=6)))
        write_tarred_set("long", durations(1600, 8).clip(6, 20))
    return made


@pytest.fixture
def small_corpus(folders, in_empty_folder, monkeypatch):
    monkeypatch.chdir(folders["small"])


@pytest.fixture
def large_corpus(folders, in_empty_folder, monkeypatch):
    monkeypatch.chdir(folders["large"])


def write_tarred_set(name, seconds):
    rows = []
    for shard, own in enumerate(np.array_split(seconds.round(2), 8)):
        members = {}
        for duration in own.tolist():
            content = io.BytesIO()
            soundfile.write(content, np.zeros(round(duration * LOW_RATE)), LOW_RATE, format="WAV")
            members[f"{name}{len(rows)}.wav"] = content.getvalue()
            rows.append(row(f"{name}{len(rows)}.wav", duration, shard_id=shard))
        write_tar(f"{name}/audio_{shard}.tar", members)
    write_rows(f"{name}/tarred_audio_manifest.json", rows)


def open_run(train_ds, trainer=None, **sampler):
    config = {"train_ds": train_ds, **({"trainer": trainer} if trainer else {})}
    inputs = open_inputs(None, config, {"tokenizer": "chars"})
    return read_run(inputs.corpus, *inputs.choose_sampler(sampler))


def list_batches(run, number):
    """Each rank's batches, with the name, the seconds and the tokens of each row."""
    epoch, pool = run.schedule.epoch(number), run.pool
    origins = run.supply.table.find_origins(pool.table_rows_of(epoch.rows))
    examples = [
        [origin.id.partition("-")[0], round(seconds, 6), tokens]
        for origin, seconds, tokens in zip(
            origins,
            pool.seconds[epoch.rows].tolist(),
            pool.tokens[epoch.rows].tolist(),
            strict=True,
        )
    ]
    ranks = [[] for _ in range(run.config.world_size)]
    for index, rank in enumerate(epoch.ranks):
        ranks[rank].append(examples[epoch.bounds[index] : epoch.bounds[index + 1]])
    return ranks


def measure_padding(epochs):
    batches = [[s for _, s, _ in batch] for ranks in epochs for rank in ranks for batch in rank]
    return 1 - sum(map(sum, batches)) / sum(len(batch) * max(batch) for batch in batches)


def test_every_key_of_nemos_is_classified(nemo):
    (theirs,) = nemo(["loader_side:list_keys"])
    assert len(theirs["lhotse"]) > 90
    assert len(theirs["classic"]) > 35
    assert set(theirs["lhotse"]) <= keys.LHOTSE_KEYS.keys()
    assert set(theirs["classic"]) <= keys.CLASSIC_KEYS.keys()
    assert set(theirs["models"]) <= keys.LHOTSE_KEYS.keys() | keys.CLASSIC_KEYS.keys()
    assert set(theirs["entries"]) <= keys.ENTRY_KEYS.keys()
    assert set(theirs["types"]) == {*keys.ENTRY_TYPES, *keys.UNREADABLE_ENTRY_TYPES}
    assert set(theirs["augmentor"]) == keys.AUGMENTOR_KEYS.keys()
    assert len(theirs["row_fields"]) > 30
    assert set(theirs["row_fields"]) <= keys.ROW_FIELDS.keys()


def test_the_random_configs_cover_every_modelled_key():
    dice = Dice(0)
    drawn = [configs.draw_unrepeatable_lhotse_section(dice) for _ in range(200)]
    drawn += [configs.draw_classic_config(dice, is_repeatable=n % 2)[0] for n in range(40)]
    drawn += [configs.draw_tarred_classic_config(dice, LOW_RATE)[0] for _ in range(40)]
    tables = (*keys.LHOTSE_KEYS.items(), *keys.CLASSIC_KEYS.items())
    modelled = {key for key, treatment in tables if treatment is keys.Treatment.MODELLED}
    # Prompts are compared with the tokenizers, and Shar needs its audio.
    assert modelled - {key for section in drawn for key in section} == {
        "prompt_format",
        "shar_path",
    }


@pytest.mark.parametrize("seed", range(30 * TIMES))
def test_a_replay_of_the_lhotse_loader_has_its_very_batches(nemo, small_corpus, seed):
    dice = Dice(seed)
    section, world_size = configs.draw_lhotse_section(dice), dice.choice([1, 1, 2, 3])
    run = open_run(section, world_size=world_size, steps=70)
    assert run.settings.method == "replay", run.settings.method_note
    (theirs,) = nemo(["loader_side:run_lhotse_loader", section, world_size, 2, 70])
    assert theirs[0][0]
    assert [list_batches(run, 0), list_batches(run, 1)] == theirs, section


@pytest.mark.parametrize("seed", range(4 * TIMES))
def test_a_replay_of_the_classic_loader_has_its_very_batches(nemo, small_corpus, seed):
    train_ds, trainer = configs.draw_classic_config(Dice(seed), is_repeatable=True)
    run = open_run(train_ds, trainer)
    assert run.settings.method == "replay"
    (theirs,) = nemo(["loader_side:run_classic_loader", train_ds, trainer, 2])
    assert theirs[0][0]
    assert [list_batches(run, 0), list_batches(run, 1)] == theirs, train_ds


@pytest.mark.parametrize("seed", range(3 * TIMES))
def test_a_simulation_of_the_lhotse_loader_pads_within_a_point(nemo, large_corpus, seed):
    dice = Dice(seed)
    section, world_size = configs.draw_unrepeatable_lhotse_section(dice), dice.choice([1, 1, 2])
    sampler = {"world_size": world_size, "steps": 1500 // world_size}
    ours = asrdata.padding(
        config={"train_ds": section}, sampler={**sampler, "epochs": 8}, tokenizer="chars"
    )
    assert ours.settings.method == "simulation"
    (theirs,) = nemo(
        ["loader_side:run_lhotse_loader", section, world_size, 1, sampler["steps"], False]
    )
    print(f"gap {ours.audio - measure_padding(theirs):+.4f}")
    assert ours.audio == pytest.approx(measure_padding(theirs), abs=0.01), section


@pytest.mark.parametrize("seed", range(4 * TIMES))
def test_a_simulation_of_the_classic_loader_pads_within_a_point(nemo, large_corpus, seed):
    if seed % 2:
        train_ds, trainer = configs.draw_tarred_classic_config(Dice(seed), LOW_RATE)
    else:
        train_ds, trainer = configs.draw_classic_config(Dice(seed), is_repeatable=False)
    ours = asrdata.padding(config={"train_ds": train_ds, "trainer": trainer})
    assert ours.settings.method == "simulation"
    (theirs,) = nemo(["loader_side:run_classic_loader", train_ds, trainer, 1])
    print(f"gap {ours.audio - measure_padding(theirs):+.4f}")
    assert ours.audio == pytest.approx(measure_padding(theirs), abs=0.01), train_ds
    assert ours.steps_by_epoch[0] == tuple(map(len, theirs[0])), train_ds
