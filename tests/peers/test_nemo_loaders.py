"""Our account of NeMo's two loaders, against the real ones.

`ASRDATA_RANDOM_CONFIGS` multiplies the number of random configs.
"""

import io
import os
from pathlib import Path

import numpy as np
import pytest
import soundfile

import asrdata
from asrdata.api.inputs import open_inputs
from asrdata.config.nemo import keys
from asrdata.config.nemo.loader_refusals import find_refusals
from asrdata.diagnostics.batches.run import read_run
from tests.helpers import durations, row, write_audio, write_lengths, write_rows, write_tar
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


def measure_padding(epochs, gap_seconds=0):
    """The gaps between concatenated rows count as padding."""
    batches = [batch for ranks in epochs for rank in ranks for batch in rank]
    real = sum(seconds - gaps * gap_seconds for batch in batches for _, seconds, gaps in batch)
    return 1 - real / sum(len(batch) * max(row[1] for row in batch) for batch in batches)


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


@pytest.mark.parametrize("seed", range(12 * TIMES))
def test_a_replay_of_the_lhotse_loader_has_its_very_batches(nemo, small_corpus, seed):
    dice = Dice(seed)
    section, world_size = configs.draw_lhotse_section(dice), dice.choice([1, 1, 2, 3])
    run = open_run(section, world_size=world_size, steps=70)
    if "NeMo fails to estimate" in run.settings.method_note:  # The filters leave too few rows.
        assert "number of buckets" in nemo(["loader_side:find_failure", section])[0]
        return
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


@pytest.mark.parametrize("seed", range(2 * TIMES))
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
    expected = measure_padding(theirs, section.get("concatenate_gap_seconds", 0))
    print(f"difference {ours.audio - expected:+.4f}")
    assert ours.audio == pytest.approx(expected, abs=0.01), section


@pytest.mark.parametrize("seed", range(2 * TIMES))
def test_a_simulation_of_the_classic_loader_pads_within_a_point(nemo, large_corpus, seed):
    if seed % 2:
        train_ds, trainer = configs.draw_tarred_classic_config(Dice(seed), LOW_RATE)
    else:
        train_ds, trainer = configs.draw_classic_config(Dice(seed), is_repeatable=False)
    ours = asrdata.padding(config={"train_ds": train_ds, "trainer": trainer})
    assert ours.settings.method == "simulation"
    (theirs,) = nemo(["loader_side:run_classic_loader", train_ds, trainer, 1])
    print(f"difference {ours.audio - measure_padding(theirs):+.4f}")
    assert ours.audio == pytest.approx(measure_padding(theirs), abs=0.01), train_ds
    assert ours.steps_by_epoch[0] == tuple(map(len, theirs[0])), train_ds


def test_the_transforms_that_we_call_harmless_keep_a_rows_length(nemo):
    write_audio("other.wav", 1.5)
    other = {"manifest_path": write_rows("other.json", [row("other.wav", 1.5)])}
    augmentor = {"gain": {}, "shift": {}, "white_noise": {}, "impulse": other, "noise": other}
    augmentor["noise_norm"] = other
    augmentor["rir_noise_aug"] = {"rir_manifest_path": "other.json", "rir_prob": 1.0}
    harmless = keys.Treatment.HARMLESS
    assert augmentor.keys() == {k for k, v in keys.AUGMENTOR_KEYS.items() if v is harmless}
    (lengths,) = nemo(["loader_side:measure_transforms", augmentor])
    assert lengths == dict.fromkeys(augmentor, [16_000] * 3)


PLAIN = {"type": "nemo", "manifest_filepath": "plain.json"}
TARRED = {"type": "nemo_tarred", **configs.name_tarred_set("t")}
LHOTSE = {"use_lhotse": True, "manifest_filepath": "plain.json", "batch_size": 4}
CLASSIC = {"manifest_filepath": "plain.json", "batch_size": 4}
MULTI = {"use_lhotse": True, "multi_config": True, "seed": 0, "shard_seed": 0, "one": LHOTSE}


@pytest.mark.parametrize(
    "section",
    [
        LHOTSE | {"batch_size": None},
        LHOTSE | {"max_duration": 0},
        LHOTSE | {"bucket_batch_size": [4, 2]},
        LHOTSE | {"max_tps": None},
        LHOTSE | {"min_tps": 0.5},
        LHOTSE | {"shuffle_buffer_size": None},
        LHOTSE | {"force_map_dataset": True, "force_iterable_dataset": True},
        LHOTSE | {"channel_selector": "average"},
        LHOTSE | {"pad_min_duration": 5, "pad_direction": "random"},
        LHOTSE | {"manifest_filepath": "plain.json,a.json"},
        LHOTSE | {"manifest_filepath": [["plain.json", 2], ["a.json", 1]]},
        LHOTSE | {"manifest_filepath": ["plain.json", "a.json"], "max_open_streams": 1},
        LHOTSE | {"input_cfg": [PLAIN, TARRED]},
        LHOTSE | {"input_cfg": [PLAIN, PLAIN], "max_open_streams": 1, "force_finite": True},
        LHOTSE | {"input_cfg": [PLAIN | {"type": "lhotse"}]},
        LHOTSE | {"input_cfg": [PLAIN | {"type": "group"}]},
        LHOTSE | {"input_cfg": [{"type": "nemo", "input_cfg": [PLAIN]}]},
        {key: value for key, value in MULTI.items() if key != "seed"},
        MULTI | {"two": LHOTSE | {"input_cfg": [TARRED]}},
        MULTI | {"sampler_fusion": "randomized_round_robin", "sampler_weights": {"two": 1.0}},
        CLASSIC | {"max_duration": 0},
        CLASSIC | {"manifest_filepath": [["plain.json"], ["plain.json"]]},
        CLASSIC | {"augmentor": {"gain": {}}},
    ],
    ids=str,
)
def test_nemo_fails_on_what_we_say_that_it_refuses(nemo, small_corpus, section):
    assert len(find_refusals(section)) == 1
    assert nemo(["loader_side:find_failure", section]) != [None]


def test_nemo_runs_the_nearest_configs_that_we_accept(nemo, small_corpus):
    sections = [
        LHOTSE | {"input_cfg": [PLAIN, TARRED], "force_iterable_dataset": True},
        LHOTSE | {"manifest_filepath": [["plain.json"], ["plain.json"]]},
        LHOTSE | {"max_duration": None, "batch_size": "4"},
        MULTI,
    ]
    assert list(map(find_refusals, sections)) == [[]] * 4
    assert nemo(*(["loader_side:find_failure", section] for section in sections)) == [None] * 4


def record(nemo, train_ds, trainer=None, reading=None, **sampler):
    config = {"train_ds": train_ds, **({"trainer": trainer} if trainer else {})}
    return nemo(["loader_side:record_with_engine", config, sampler, reading])[0]


@pytest.mark.parametrize("seed", range(1000, 1000 + 3 * TIMES))
def test_a_recording_has_the_rows_of_the_replay(nemo, small_corpus, seed):
    section = configs.draw_lhotse_section(Dice(seed))
    sampler = {"world_size": 2, "steps": 30, "epochs": 2}
    recorded = record(nemo, section, **sampler)
    assert recorded.get("method") == "recording", recorded
    run = open_run(section, **sampler)
    replayed = asrdata.padding(config={"train_ds": section}, sampler=sampler, tokenizer="chars")
    for number in range(2):
        assert recorded["rows"][number] == run.schedule.epoch(number).rows.tolist(), section
        assert recorded["bounds"][number] == run.schedule.epoch(number).bounds.tolist()
    assert recorded["audio"] == pytest.approx(replayed.audio)
    assert recorded["tokens"] == pytest.approx(replayed.tokens)


def test_a_recording_follows_the_options_and_needs_no_audio(nemo):
    write_lengths("m.json", durations(200))
    section = {"use_lhotse": True, "manifest_filepath": "m.json", "batch_size": 4, "shard_seed": 1}
    section["concurrent_bucketing"] = False
    sampler = {"num_buckets": 3, "batch_duration": 50, "buffer_size": 90, "seed": 7}
    recorded = record(nemo, section, reading={"max_duration": 12}, **sampler)
    inputs = open_inputs(None, {"train_ds": section}, {"max_duration": 12})
    run = read_run(inputs.corpus, *inputs.choose_sampler(sampler))
    assert recorded["rows"] == [run.schedule.epoch(0).rows.tolist()]


def test_a_recording_settles_what_is_not_modelled(nemo, small_corpus):
    by_tokens = {"use_multimodal_sampling": True, "token_equivalent_duration": 0.08}
    recorded = record(nemo, LHOTSE | by_tokens | {"batch_size": None, "batch_tokens": 2000})
    assert recorded["method"] == "recording"
    assert recorded["dropped"] == 0
    assert 4 < np.diff(recorded["bounds"][0]).mean() < 20
    assert not [code for code in recorded["codes"] if code.startswith("unmodelled")]


def test_a_recording_runs_the_workers_of_a_tarred_set(nemo, small_corpus):
    section = LHOTSE | configs.name_tarred_set("t") | {"num_workers": 2, "shuffle_buffer_size": 50}
    sampler = {"world_size": 2, "steps": 6, "epochs": 2}
    same = record(nemo, section | {"shard_seed": 3}, **sampler)
    assert len(set(same["rows"][0])) == 3 * 4
    assert same["rows"][0] != same["rows"][1]
    distinct = record(nemo, section | {"shard_seed": "randomized"}, **sampler)
    assert len(set(distinct["rows"][0])) > 30


@pytest.mark.parametrize("num_workers", [0, 1])
def test_a_tarred_set_goes_on_where_the_last_epoch_has_ended(nemo, small_corpus, num_workers):
    section = LHOTSE | configs.name_tarred_set("t") | {"shard_seed": 3, "shuffle_buffer_size": 5}
    section["num_workers"] = num_workers
    sampler = {"steps": 12, "epochs": 3}
    schedule = open_run(section, **sampler).schedule
    simulated = [schedule.epoch(number).rows.tolist() for number in range(3)]
    for epochs in simulated, record(nemo, section, **sampler)["rows"]:
        assert len(set().union(*epochs)) == 3 * 12 * 4


def test_a_recording_of_the_classic_loader_has_lightnings_batches(nemo, small_corpus):
    train_ds, trainer = CLASSIC | {"shuffle": False, "max_duration": 12}, {"devices": 2}
    recorded = record(nemo, train_ds, trainer, epochs=2)
    run = open_run(train_ds, trainer, epochs=2)
    assert recorded["rows"] == [run.schedule.epoch(number).rows.tolist() for number in range(2)]
    (theirs,) = nemo(
        ["loader_side:run_classic_loader", train_ds, {**trainer, "strategy": "ddp"}, 2]
    )
    assert [list_batches(run, 0), list_batches(run, 1)] == theirs


def test_a_recording_of_the_classic_loader_decodes_audio_that_decides_a_length(nemo):
    rows = []
    for number, spoken in enumerate([0.25, 1.0] * 3):
        samples = np.zeros(16_000)
        samples[: round(spoken * 16_000)] = np.random.default_rng(0).uniform(
            -0.5, 0.5, round(spoken * 16_000)
        )
        soundfile.write(f"{number}.wav", samples, 16_000)
        rows.append(row(f"{number}.wav", 1.0))
    train_ds = {"manifest_filepath": write_rows("m.json", rows), "batch_size": 2, "shuffle": False}
    assert record(nemo, train_ds)["audio"] == 0
    assert record(nemo, train_ds | {"trim_silence": True})["audio"] == pytest.approx(0.35, abs=0.04)
    silence = {"silence": {"prob": 1.0, "max_end_silence_secs": 5.0}}
    assert record(nemo, train_ds | {"augmentor": silence})["audio"] > 0

    write_rows("n.json", rows[:2])
    train_ds["manifest_filepath"] = ["m.json", "n.json"]
    concat = {"is_concat": True, "concat_sampling_technique": "round-robin"}
    drawn = record(nemo, train_ds | concat)["rows"][0]
    assert [number >= 6 for number in drawn[:4]] == [False, True] * 2
    switched = {"is_code_switched": True, "code_switched": {"min_duration": 3, "max_duration": 5}}
    assert record(nemo, train_ds | switched)["method"] == "recording"


def test_a_recording_of_the_classic_loader_traces_tarred_buckets(nemo, large_corpus):
    train_ds, _ = configs.draw_tarred_classic_config(Dice(0), LOW_RATE)
    train_ds |= {"num_workers": 0, "shuffle": False, "bucketing_strategy": "fixed_order"}
    recorded = record(nemo, train_ds, steps=40)
    assert recorded["rows"] == [open_run(train_ds, steps=40).schedule.epoch(0).rows.tolist()]


def test_a_recording_runs_nothing_that_the_config_names(nemo):
    write_lengths("plain.json", durations(20))
    target = {
        "_target_": "pathlib.Path.touch",
        "self": {"_target_": "pathlib.Path", "_args_": ["x"]},
    }
    assert record(nemo, LHOTSE | {"dataset": target})["method"] == "recording"
    refused = record(nemo, LHOTSE | {"noise_path": "pipe:touch x"})
    assert "Give --allow-pipes" in refused["error"]
    assert not Path("x").exists()
    failed = record(nemo, LHOTSE | {"max_tps": None})
    assert failed["error"].startswith("NeMo's loader fails with TypeError")
