"""A corpus for NeMo's loaders, and seeded random configs over all the keys that we model."""

import random
from pathlib import Path

import numpy as np
import soundfile

from tests.helpers import durations, row, write_rows

LIMITS = {
    "batch_duration": [40, 75.5],
    "batch_size": [5, 9],
}


def write_manifest(name, count, seed, *, has_fields=True):
    """Rows that state their rate, so that NeMo opens only the audio of those with an alt_text."""
    generator = random.Random(seed)
    rows = []
    for number, seconds in enumerate(durations(count, seed).clip(max=20).tolist()):
        text = "x" * max(1, int(seconds * generator.uniform(8, 18)))
        own = f"{name}{number}"
        fields = {"name": own, "speaker": own, "sampling_rate": 16_000, "other": text[::2]}
        chance = generator.random() if has_fields else 1
        if chance < 0.1:
            fields["validation_status"] = generator.choice(["pass", "fail", "unsure"])
        elif chance < 0.13:
            fields["_skipme"] = generator.choice([True, 1, "too noisy"])
        elif chance < 0.16:
            soundfile.write(f"{own}.wav", np.zeros(round(seconds * 16_000), np.int16), 16_000)
            fields["validation_status"] = generator.choice(["pass", "fail"])
            fields["alt_text"] = {
                lang: {"text": "y" * generator.randint(5, 90), "lang": lang, "name": own}
                for lang in ["de", "fr"][: generator.randint(1, 2)]
            }
        rows.append(row(f"{own}.wav", seconds, text, **fields))
    return write_rows(f"{name}.json", rows)


def write_cuts(name, count, seed):
    """Lhotse's cuts, with the scores that NeMo filters by."""
    generator = random.Random(seed)
    cuts = []
    for number, seconds in enumerate(durations(count, seed).clip(max=20).tolist()):
        own = f"{name}{number}"
        source = {"type": "file", "channels": [0], "source": f"{own}.wav"}
        recording = {"id": own, "sources": [source], "sampling_rate": 16_000}
        recording |= {"num_samples": round(seconds * 16_000), "duration": seconds}
        span = {"id": own, "start": 0, "duration": seconds, "channel": 0}
        scores = {"cer": generator.random(), "context_speaker_similarity": generator.random()}
        spoken = {
            **span,
            "recording_id": own,
            "text": "x" * int(1 + 12 * seconds),
            "custom": scores,
        }
        cut = {**span, "supervisions": [spoken], "recording": recording, "custom": {"name": own}}
        cuts.append({**cut, "type": "MonoCut"})
    return write_rows(f"{name}.jsonl", cuts)


def write_tarred_manifests(name, count, seed, shards=8):
    """A tarred set's manifests. Its tars are not needed to sample it."""
    seconds = durations(count, seed).clip(max=20).tolist()
    for shard in range(shards):
        rows = [
            row(f"{name}{n}.wav", seconds[n], "x" * int(1 + 12 * seconds[n]), shard_id=shard)
            for n in range(shard, count, shards)
        ]
        write_rows(f"{name}/sharded_manifests/manifest_{shard}.json", rows)
        Path(f"{name}/audio_{shard}.tar").touch()
    return name_tarred_set(name, shards)


def name_tarred_set(name, shards=8):
    numbers = f"_OP_0..{shards - 1}_CL_"
    return {
        "manifest_filepath": f"{name}/sharded_manifests/manifest_{numbers}.json",
        "tarred_audio_filepaths": f"{name}/audio_{numbers}.tar",
    }


def write_corpus(scale=1):
    for seed, (name, count) in enumerate([("a", 260), ("b", 150), ("c", 40)]):
        write_manifest(name, count * scale, seed, has_fields=scale == 1)
    write_manifest("plain", 333 * scale, 3, has_fields=False)
    write_cuts("cuts", 120 * scale, 4)
    write_rows("noise.json", [row("noise.wav", 7.0, "", sampling_rate=16_000)])


class Dice(random.Random):
    def sometimes(self, chance, **options):
        """With this chance, give each key one of its values."""
        if self.random() >= chance:
            return {}
        return {key: self.choice(values) for key, values in options.items()}


def draw_plain_entry(dice):
    name = dice.choice(["a", "b", "c", "cuts"])
    if name == "cuts":
        return {"type": "lhotse", "cuts_path": "cuts.jsonl"}
    entry = {"type": "nemo", "manifest_filepath": f"{name}.json"}
    return entry | dice.sometimes(0.2, text_field=["other"]) | dice.sometimes(0.2, tags=[{"a": 1}])


def draw_input_cfg(dice, draw_entry, depth=0):
    """Draw a list of entries, and count its levels."""
    entries, levels = [], 1
    for _ in range(dice.randint(1 if depth else 2, 3)):
        if depth == 0 and dice.random() < 0.25:
            entries.append({"type": "group", "input_cfg": draw_input_cfg(dice, draw_entry, 1)[0]})
            levels = 2
        else:
            entries.append(draw_entry(dice))
    if dice.random() < 0.8:
        entries = [{**entry, "weight": dice.choice([0.3, 1, 2.5, 7])} for entry in entries]
    return entries, levels


def draw_plain_data(dice):
    kind = dice.choice(["manifest", "cuts", "list", "input_cfg", "input_cfg"])
    if kind == "manifest":
        return {"manifest_filepath": "a.json"} | dice.sometimes(0.3, text_field=["other"])
    if kind == "cuts":
        return {"cuts_path": "cuts.jsonl"}
    if kind == "list":
        return {"manifest_filepath": ["a.json", "b.json"]}
    entries, levels = draw_input_cfg(dice, draw_plain_entry)
    temperatures = [0, 0.5, 2, [0.0, 1.5][:levels]]
    return (
        {"input_cfg": entries}
        | dice.sometimes(0.5, reweight_temperature=temperatures)
        | dice.sometimes(0.4, max_open_streams=[1, 2, 9])
    )


def draw_tarred_data(dice):
    sets = [name_tarred_set(name) for name in ("t", "u")]
    kind = dice.choice(["one", "list", "input_cfg"])
    if kind == "one":
        return sets[0]
    if kind == "list":
        listed = {key: [[one[key]] for one in sets] for key in sets[0]}
        return listed | dice.sometimes(0.5, max_open_streams=[2, 5])
    entries, _ = draw_input_cfg(dice, lambda d: {"type": "nemo_tarred", **d.choice(sets)})
    return {"input_cfg": entries} | dice.sometimes(0.5, reweight_temperature=[0, 0.5])


def draw_batching(dice):
    kind = dice.choice(["dynamic", "estimated", "bins", "sizes", "2d"])
    settings = dice.sometimes(0.3, drop_last=[True]) | dice.sometimes(
        0.7, shuffle_buffer_size=[0, 30, 100], bucket_buffer_size=[150, 400]
    )
    if kind == "sizes":
        return settings | {"bucket_duration_bins": [3, 6.5, 12], "bucket_batch_size": [11, 6, 3]}
    if kind == "2d":
        settings["bucket_duration_bins"] = [[5, 50], [5, 80], [15, 120], [15, 220]]
        settings["bucket_batch_size"] = [12, 9, 5, 3]
        settings |= dice.sometimes(0.5, bucketing_2d_strict_mode=[False])
        return settings | dice.sometimes(0.3, max_tps=[[11, 17, 11, 17]])
    for key in dice.choice([["batch_duration"], ["batch_size"], list(LIMITS)]):
        settings[key] = dice.choice(LIMITS[key])
    if "batch_duration" in settings:
        settings |= dice.sometimes(0.3, quadratic_duration=[15, 30.0])
    if kind == "bins":
        settings["bucket_duration_bins"] = [2.5, 4, 8]
    if kind == "estimated":
        settings |= {"use_bucketing": True, "num_buckets": dice.choice([2, 5, 8])}
        settings["num_cuts_for_bins_estimate"] = dice.choice([60, 300])
    return settings


def draw_forms_and_filters(dice, needs_text):
    settings = (
        dice.sometimes(0.25, perturb_speed=[True])
        | dice.sometimes(0.3, truncate_duration=[6, 9.5], truncate_offset_type=["random", "end"])
        | dice.sometimes(0.3, cut_into_windows_duration=[4, 5.5], cut_into_windows_hop=[None, 3, 7])
        | dice.sometimes(0.3, pad_min_duration=[2.5, 4], pad_direction=["right", "left", "both"])
        | dice.sometimes(0.3, min_duration=[0.5, 2], max_duration=[9, 14.5, None])
        | dice.sometimes(0.2, keep=["unsure"])
        | dice.sometimes(0.3, max_cer=[0.6], min_context_speaker_similarity=[-1, 0.2])
        | dice.sometimes(0.2, min_tokens=[30], max_tokens=[60], measure_total_length=[True, False])
        | dice.sometimes(0.1, lang_field=["language"], sample_rate=[16_000], pin_memory=[False])
    )
    if needs_text:
        return settings
    return settings | dice.choice(
        [
            {},
            {"min_tps": dice.choice([-1, 9]), "max_tps": dice.choice([16, 40.5])},
            {"keep_excessive_supervisions": False},
            {"pretokenize": False, "max_tps": 12},
        ]
    )


def draw_sampler_section(dice, draw_data):
    batching = draw_batching(dice)
    needs_text = (
        "bucketing_2d_strict_mode" in batching or len(batching.get("bucket_batch_size", ())) == 4
    )
    section = draw_data(dice) | batching | draw_forms_and_filters(dice, needs_text)
    section.setdefault("shuffle_buffer_size", 200)
    section.setdefault("bucket_buffer_size", 200)
    return section | {"concurrent_bucketing": False}


def draw_lhotse_section(dice, draw_data=draw_plain_data):
    """Draw a section whose order can be known."""
    shared = {"use_lhotse": True, "shard_seed": dice.randrange(100), "seed": dice.randrange(100)}
    shared |= dice.sometimes(0.7, shuffle=[True, True, False])
    if dice.random() < 0.2:
        section = {
            f"part{n}": draw_sampler_section(dice, draw_data) for n in range(dice.randint(2, 3))
        }
        fusion = dice.choice(["zip", "round_robin", "randomized_round_robin"])
        weights = {name: dice.choice([0.5, 1.0, 3.0]) for name in section}
        section |= {"multi_config": True, "sampler_fusion": fusion, "shuffle": True}
        section |= dice.sometimes(0.6, sampler_weights=[weights])
    else:
        section = draw_sampler_section(dice, draw_data)
        section |= dice.sometimes(0.1, force_map_dataset=[True])
    if "max_open_streams" not in str(section):
        shared |= dice.sometimes(0.3, force_finite=[True])
    return section | shared


def draw_unrepeatable_lhotse_section(dice):
    """Draw a section whose order is random, or lies with the loader's workers."""
    is_tarred = dice.random() < 0.5
    section = draw_lhotse_section(dice, draw_tarred_data if is_tarred else draw_plain_data)
    section |= {"shuffle": True, "shard_seed": "trng"}
    if is_tarred:
        section |= dice.sometimes(0.5, shard_seed=["randomized"], num_workers=[1, 2])
    elif not section.get("force_map_dataset") and not section.get("multi_config"):
        section |= dice.sometimes(0.3, force_iterable_dataset=[True])
        section |= dice.sometimes(0.3, noise_path=["noise.json"])
    if not section.get("multi_config"):
        section |= dice.sometimes(
            0.2,
            concatenate_samples=[True],
            concatenate_gap_seconds=[0.1, 0.5],
            concatenate_duration_factor=[1.0, 1.5],
            db_norm=[None],
            concatenate_merge_supervisions=[False],
        )
    return section


def draw_classic_config(dice, *, is_repeatable):
    """Draw a section for plain manifests, and its trainer."""
    train_ds = {"manifest_filepath": dice.choice(["plain.json", "plain.json,plain.json"])}
    train_ds |= {"batch_size": dice.choice([4, 7, 16])}
    train_ds |= dice.sometimes(0.4, drop_last=[True])
    train_ds |= dice.sometimes(0.4, min_duration=[0.5, 2], max_duration=[9, 14.5, None])
    train_ds |= dice.sometimes(0.3, augmentor=[{"gain": {"prob": 0.5}}], use_lhotse=[False])
    if is_repeatable:
        train_ds |= {"shuffle": False} | dice.sometimes(0.5, max_utts=[100, 0, -1])
        trainer = dice.choice([{"devices": 1}, {"devices": 2, "use_distributed_sampler": False}])
        return train_ds, trainer
    train_ds |= dice.sometimes(0.6, shuffle=[True, False])
    train_ds |= dice.sometimes(
        0.6,
        use_semi_sorted_batching=[True],
        randomization_factor=[None, 0.0, 0.3],
        semi_sort_sampler_seed=[1, 42],
    )
    return train_ds, {"devices": dice.randint(1, 3), "strategy": "ddp"}


def draw_tarred_classic_config(dice, sample_rate):
    names = dice.choice([["short"], ["short", "long"]])
    train_ds = {
        "manifest_filepath": [[f"{name}/tarred_audio_manifest.json"] for name in names],
        "tarred_audio_filepaths": [[f"{name}/audio_{{0..7}}.tar"] for name in names],
        "is_tarred": True,
        "sample_rate": sample_rate,
        "batch_size": dice.choice([4, 8]),
        "shuffle_n": dice.choice([0, 2048]),
        "num_workers": dice.choice([0, 2]),
        "tarred_shard_strategy": dice.choice(["scatter", "scatter", "replicate"]),
        "bucketing_strategy": dice.choice(["synced_randomized", "fully_randomized", "fixed_order"]),
    }
    if len(names) > 1:
        train_ds |= dice.sometimes(0.5, bucketing_batch_size=[3, [8, 4]], batch_size=[1])
        train_ds |= dice.sometimes(0.5, bucketing_weights=[[1, 2], [2, 1]])
    return train_ds, {"devices": dice.randint(1, 2), "strategy": "ddp"}
