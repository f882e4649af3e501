"""Beyond a limit, the answer is a quick refusal that names the setting, its value and the limit."""

import gzip
import json
import sys
import tarfile
from pathlib import Path

import pytest
import yaml

import asrdata
from tests.helpers import ROOT, durations, python, row, write_lengths, write_rows, write_tables

# `unread.json` has a bad row, so a call that reads it before refusing gives another message.
SETTINGS = {
    "world_size": (
        "padding unread.json --world-size 1000000000",
        "world_size is 1,000,000,000, beyond the limit of 100,000",
    ),
    "epochs": (
        "pessimistic unread.json --epochs 1000000000000",
        "epochs is 1,000,000,000,000, beyond the limit of 100,000",
    ),
    "epochs_and_ranks": (
        "padding unread.json --epochs 100000 --world-size 100000",
        "epochs × world_size is 10,000,000,000, beyond the limit of 100,000,000",
    ),
    "min_speed": (
        "padding unread.json --min-speed 1e-308",
        "min_speed is 1e-308, below the limit of 0.01",
    ),
    "quadratic_duration": (
        "tune unread.json --quadratic-duration 1e-308",
        "quadratic_duration is 1e-308, below the limit of 1e-06",
    ),
    "num_buckets": ("tune unread.json --num-buckets 1000000000", "num_buckets is 1,000,000,000"),
    "seed_beyond_floats": ("asrdata.SamplerConfig(seed=10**5000)", "seed is 1.0e+5000, beyond"),
    "bins": ("asrdata.SamplerConfig(bins=range(1, 10**12))", "length of bins is 999,999,999,999"),
    "nested_bins": ("padding unread.json --bins " + "[" * 100_000, "give numbers with commas"),
    "budget_number": (
        "padding unread.json --budget '1e308*B*T <= 5'",
        "A number in a budget is 1e+308, beyond the limit of 1e+30",
    ),
    "budget_length": (
        "asrdata.SamplerConfig(budget='1' * 10**6)",
        "The length of a budget is 1,000,000, beyond the limit of 1,000",
    ),
    "jobs": ("padding unread.json --jobs 1000000000", "jobs is 1,000,000,000, beyond"),
    "jobs_in_python": ("asrdata.tune('unread.json', jobs=10**9)", "jobs is 1,000,000,000, beyond"),
    "jobs_for_audio": ("asrdata.stats('unread.json', jobs=10**9)", "jobs is 1,000,000,000, beyond"),
    "comparison": ("compare unread.json --a nemo --b nemo,n_fft=1000000000", "n_fft is 1,000,000"),
    "shards": (
        "asrdata.convert('unread.json', output='out', to='tarred', shards=10**9)",
        "shards is 1,000,000,000, beyond the limit of 1,000,000",
    ),
    "frontier": (
        "asrdata.oom('unread.json', model='conformer-ctc', frontier=10**9)",
        "frontier is 1,000,000,000, beyond the limit of 100,000",
    ),
    "memory_limit": (
        "oom unread.json --model conformer-ctc --memory-limit 1e300GB",
        "memory_limit is inf, beyond the limit of 9,223,372,036,854,775,807",
    ),
    "reserve": ("oom unread.json --model conformer-ctc --reserve 1e30", "reserve is 1e+30, beyond"),
    "subsampling": ("check unread.json --subsampling 1000000000", "subsampling is 1,000,000,000"),
    "channel": ("asrdata.check('unread.json', channel=10**12)", "channel is 1,000,000,000,000"),
    "sample_rate": (
        "features unread.json -o out --sample-rate 1000000000",
        "sample_rate is 1,000,000,000, beyond the limit of 1,000,000",
    ),
    "n_fft": (
        "stats unread.json --set n_fft=1000000000",
        "n_fft is 1,000,000,000, beyond the limit of 262,144",
    ),
    "features": (
        "asrdata.stats('unread.json', featurizer={'features': 10**12})",
        "features is 1,000,000,000,000, beyond the limit of 16,384",
    ),
    "frame_splicing": (
        "features unread.json -o out --set frame_splicing=1000000000",
        "frame_splicing is 1,000,000,000, beyond the limit of 1,000",
    ),
    "window_size": (
        "asrdata.FeaturizerConfig(window_size=1e308)",
        "window_size is 1e+308, beyond the limit of 100",
    ),
    "window_samples": (
        "stats unread.json --set window_size=50 --sample-rate 1000000",
        "window_size × sample_rate is 50,000,000, beyond the limit of 262,144",
    ),
    "mel_filters": (
        "features unread.json -o out --set features=16384 --set n_fft=131072",
        "features × n_fft is 2,147,483,648, beyond the limit of 33,554,432",
    ),
    "cepstral_matrix": (
        "asrdata.FeaturizerConfig(mel_scale=None, n_fft=65536, n_mfcc=16384)",
        "n_mfcc × spectral bins is 536,887,296",
    ),
    "spectra": (
        "asrdata.FeaturizerConfig(n_fft=65536, window_stride=1 / 16000)",
        "values computed for a second of audio is 1,048,576,000, beyond the limit of 20,000,000",
    ),
    "padding": (
        "asrdata.FeaturizerConfig(pad_frames=10**6, frame_splicing=1000)",
        "values in a padded utterance is 64,000,000,000",
    ),
    "fixed_std": (
        "asrdata.FeaturizerConfig(normalize='fixed', fixed_mean=[0] * 64, fixed_std=[1e308] * 64)",
        "A value in fixed_std is 1e+308",
    ),
    "config_devices": ("padding unread.json --config devices.yaml", "world_size is 10,000,000,000"),
    "config_workers": ("padding unread.json --config workers.yaml", "num_workers is 1,000,000,000"),
    "weights": ("padding heavy.yaml", "weight is 1e+308, beyond the limit of 1e+30"),
}

ENDLESS_SOURCES = {
    "steps": (
        "padding unread_blend.yaml --steps 1000000000",
        "steps × world_size is 1,000,000,000, beyond the limit of 500,000,000",
    ),
    "steps_and_ranks": (
        "pessimistic unread_blend.yaml --steps 1000000 --world-size 10000",
        "steps × world_size is 10,000,000,000",
    ),
    "buffer": (
        "padding unread_blend.yaml --buffer-size 1000000000000",
        "buffer_size is 1,000,000,000,000, beyond the limit of 100,000,000",
    ),
    "estimate": (
        "padding unread_blend.yaml --bins-estimate-rows 1000000000000",
        "bins_estimate_rows is 1,000,000,000,000",
    ),
    "batch": (
        "padding blend.yaml --batch-size 1000000000",
        "batch of an endless source is 1,000,000,000, beyond the limit of 1,000,000",
    ),
    "rows": (
        "padding blend.yaml --batch-size 1000000 --steps 1000000",
        "rows in an endless epoch is 1,000,000,000,000, beyond the limit of 100,000,000,000",
    ),
    "rows_in_all_epochs": (
        "padding blend.yaml --batch-size 1000 --steps 1000000 --epochs 100000",
        "epochs × rows is 100,000,000,000,000",
    ),
    "filtered_out": (
        "padding lopsided.yaml --max-duration 50",
        "rows drawn for each that is kept is 1e+12, beyond the limit of 10,000",
    ),
    "ranks_and_workers": (
        "padding --config tarred.yaml --world-size 100000",
        "world_size × num_workers is 100,000,000, beyond the limit of 1,000,000",
    ),
}

PATTERNS = {
    "two_ranges": (
        "padding --config ranges.yaml",
        "files in a_{0..99999}_{0..99999}.tar is 10,000,000,000, beyond the limit of 1,000,000",
    ),
    "nemo_ranges": (
        "padding unread.json --tarred a.tar --tar-index a__OP_0..99999_CL___OP_0..99999_CL_",
        "is 10,000,000,000, beyond the limit of 1,000,000",
    ),
    "choices": ("padding unread" + "{,}" * 40 + ".json", "is 1,099,511,627,776, beyond"),
    "joined_ranges": ("padding " + ",".join(["a{1..999999}"] * 1000), "is 1,999,998, beyond"),
    "many_patterns": ("padding shards.yaml", "is 10,000,001, beyond the limit of 10,000,000"),
    "many_ranges": ("padding a" + "{0..0}" * 2000, "ranges and choices in a{0..0}"),
    "long_names": ("padding {1..999999}" + "a" * 10_000, "The length of all names"),
}

VALUES = "the number of values is"
CONFIGS = {
    "anchors": ("padding --config anchors.yaml", "beyond the limit of 500,000"),
    "merge_keys": ("padding --config merges.yaml", VALUES),
    "anchored_text": ("padding --config text.yaml", "the length of all text is"),
    "anchor_in_itself": ("padding cycle.yaml", "cycle.yaml:1: the anchor &t contains itself"),
    "anchor_in_an_option": ("stats unread.json --set 'window=&w [*w]'", "&w contains itself"),
    "anchors_beside_emoji": ("padding --config emoji.yaml", VALUES),
    "nesting": ("padding --config deep.yaml", "depth of nesting is 101, beyond the limit of 100"),
    "nesting_by_anchors": ("padding --config tower.yaml", "the depth of nesting is 101"),
    "long_number": ("padding --config number.yaml", "the length of a number is 600,001"),
    "references_in_text": ("padding --config strings.yaml", "the length of all text is"),
    "references_in_lists": ("padding --config lists.yaml", VALUES),
    "references_in_mappings": ("padding --config mappings.yaml", VALUES),
    "reference_to_its_mapping": ("padding --config inside.yaml", "tags contains itself"),
    "powers": ("padding --config powers.yaml", "A product in a config is"),
    "defaults_that_multiply": ("padding --config defaults11.yaml", "defaults name a file is 2,001"),
    "defaults_in_a_ring": ("padding --config itself.yaml", "itself.yaml: the defaults or an"),
    "anchors_in_defaults": ("padding --config child.yaml", "anchors.yaml:7: with anchors"),
    "chain_of_references": ("padding --config chain.yaml", "is 51, beyond the limit of 50"),
    "mapping_in_itself": (
        "asrdata.padding(config=(c := {}, c.update(train_ds=c))[0])",
        "The config contains itself",
    ),
    "mapping_that_multiplies": (
        "asrdata.padding(config={'train_ds': [[[[0] * 1000] * 1000] * 1000] * 1000})",
        VALUES,
    ),
    "included_files": (
        "padding include11.yaml",
        "datasets in an input_cfg is 111,110, beyond the limit of 100,000",
    ),
    "included_files_in_a_ring": ("padding ring_a.yaml", "includes itself"),
    "included_files_in_a_line": (
        "padding line25.yaml",
        "The depth of an input_cfg is 21, beyond the limit of 20",
    ),
    "groups_by_reference": ("padding --config groups.yaml", "datasets in an input_cfg is"),
    "tags_on_many_datasets": ("padding --config tags.yaml", "paths and tags in an input_cfg is"),
    "huge_file": (
        "padding --config huge.yaml",
        "huge.yaml: the size in bytes is 17,000,000, beyond the limit of 16,777,216",
    ),
    "huge_member": ("padding --config huge.nemo", "model_config.yaml is 8,000,000,000, beyond"),
    "huge_profile": ("tune m.json --memory-profile huge.json", "is 8,000,000,000, beyond"),
    "huge_statistics": ("stats --merge huge.json", "is 8,000,000,000, beyond"),
}

ROWS = {
    "duration": ("padding duration.json", "from 0 to 10,000,000, not 1e+308"),
    "offset": ("padding offset.json", "offset must be a number of seconds from 0 to 10,000,000"),
    "tiny_duration": ("padding tiny.json", "duration is 1e-308, below the limit of 1e-30"),
    "transcript_file": ("padding transcript.json", "beyond the limit of 16,777,216"),
    "cut_duration": ("padding cut_duration.jsonl", "the cut's duration is 1e+308, beyond"),
    "supervision": ("padding supervision.jsonl", "a supervision's start is 1e+308"),
    "cut_rate": ("convert cut_rate.jsonl -o out.jsonl", "sampling_rate is 1,000,000,000,000"),
    "cut_speed": ("convert cut_speed.jsonl -o out.jsonl", "the factor of Speed is 1e-09, below"),
    "kaldi_channel": (
        "convert kaldi_channel -o out.jsonl --trust-manifest",
        "the channel is 1,000,000,000,000, beyond the limit of 65,535",
    ),
    "kaldi_duration": ("padding kaldi_duration", "is 1e+308, beyond the limit of 10,000,000"),
}

USAGE_ERRORS = SETTINGS | ENDLESS_SOURCES | PATTERNS | CONFIGS
CASES = USAGE_ERRORS | ROWS


def multiply(first, template, levels=12):
    """Lines of YAML, each of which names the one before ten times. The last is `v11`."""
    lines = [f"v0: &v0 {first}"]
    for level in range(1, levels):
        lines.append(f"v{level}: &v{level} {template(f'v{level - 1}')}")
    return "\n".join(lines) + "\n"


def ten(item):
    return ", ".join([item] * 10)


def ten_keys(item):
    return "{" + ", ".join(f"k{number}: {item}" for number in range(10)) + "}"


def dataset(path, **fields):
    return {"type": "nemo", "manifest_filepath": path, **fields}


def group(entries, **fields):
    return {"type": "group", "input_cfg": entries, **fields}


def tagged(tags):
    return f"train_ds: {{input_cfg: [{{type: nemo, manifest_filepath: m.json, tags: {tags}}}]}}"


def write_configs():
    lhotse = {"use_lhotse": True, "batch_duration": 100, "manifest_filepath": "m.json"}
    documents = {
        "devices": {"train_ds": lhotse, "trainer": {"devices": 10**5, "num_nodes": 10**5}},
        "workers": {"train_ds": {**lhotse, "num_workers": 10**9}},
        "ranges": {"train_ds": {**lhotse, "tarred_audio_filepaths": "a_{0..99999}_{0..99999}.tar"}},
        "tarred": {"train_ds": {**lhotse, "tarred_audio_filepaths": "a.tar", "num_workers": 1000}},
        "heavy": [dataset("unread.json", weight=1e308), dataset("m.json", weight=1e308)],
        "blend": [dataset("m.json", weight=1), dataset("long.json", weight=2)],
        "unread_blend": [dataset("m.json", weight=1), dataset("unread.json", weight=2)],
        "shards": [dataset("m.json", tarred_audio_filepaths="a{1..999999}.tar")] * 20,
        "lopsided": [dataset("m.json", weight=1), dataset("long.json", weight=1e12)],
    }
    documents["include0"] = documents["line0"] = [dataset("m.json")] * 10
    for level in range(1, 26):
        documents[f"include{level}"] = [group(f"include{level - 1}.yaml")] * 10
        documents[f"line{level}"] = [group(f"line{level - 1}.yaml")]
        parents = [f"defaults{level - 1}@copy{copy}" for copy in range(10)]
        documents[f"defaults{level}"] = {"defaults": parents}
    documents["defaults0"] = {"train_ds": lhotse}
    documents["itself"] = {"defaults": ["itself"]}
    documents["child"] = {"defaults": ["anchors"]}
    documents["ring_a"] = [group("ring_b.yaml")] * 10
    documents["ring_b"] = [group("./ring_a.yaml")] * 10
    documents["groups"] = {
        "v0": [dataset("m.json")],
        **{f"v{level}": [group(f"${{v{level - 1}}}")] * 10 for level in range(1, 12)},
        "train_ds": {"input_cfg": "${v11}"},
    }
    many_tags = {"numbers": list(range(1000))}
    documents["tags"] = {"train_ds": {"input_cfg": [group("include3.yaml", tags=many_tags)]}}
    # The round trip makes copies, or PyYAML would write anchors for what appears twice.
    documents = json.loads(json.dumps(documents))
    texts = {name: yaml.safe_dump(document) for name, document in documents.items()}
    anchors = multiply("[x]", lambda v: f"[{ten(f'*{v}')}]") + tagged("{a: *v11}")
    paths = "train_ds: {manifest_filepath: '${v11}'}"
    texts |= {
        "anchors": anchors,
        "emoji": 'name: "\\ud83d\\ude00"\n' + anchors,
        "merges": multiply("{a: 1}", lambda v: f"{{<<: [{ten(f'*{v}')}]}}") + tagged("*v11"),
        "text": multiply("x" * 10_000, lambda v: f"[{ten(f'*{v}')}]", 6) + tagged("{a: *v5}"),
        "cycle": "- {type: nemo, manifest_filepath: m.json, tags: &t {a: *t}}",
        "deep": "train_ds: " + "[" * 100_000 + "]" * 100_000,
        "tower": multiply("[x]", lambda v: f"[*{v}]", 2000) + tagged("{a: *v1999}"),
        "number": "train_ds: {batch_size: 1" + ":59" * 200_000 + "}",
        "strings": multiply("x", lambda v: repr(f"${{{v}}}" * 10)) + paths,
        "lists": multiply("m.json", lambda v: f"[{ten(repr(f'${{{v}}}'))}]") + paths,
        "mappings": multiply("x", lambda v: ten_keys(repr(f"${{{v}}}"))) + tagged("'${v11}'"),
        "powers": multiply(10, lambda v: repr(f"${{multiply:${{{v}}},${{{v}}}}}")) + paths,
        "inside": "tags: {a: '${tags}'}\n" + tagged("'${tags}'"),
        "chain": multiply("x", lambda v: repr(f"${{{v}}}"), 60) + paths.replace("11", "59"),
        "huge": "train_ds: {manifest_filepath: m.json}\n#".ljust(17_000_000),
    }
    for name, text in texts.items():
        Path(f"{name}.yaml").write_text(text)


def write_huge_files():
    """They are sparse, and so take no room."""
    member = tarfile.TarInfo("model_config.yaml")
    member.size = 8 * 10**9
    with open("huge.nemo", "wb") as file:
        file.write(member.tobuf())
        file.truncate(member.size + tarfile.RECORDSIZE)
    with open("huge.json", "wb") as file:
        file.truncate(8 * 10**9)


def write_bad_rows():
    write_rows("duration.json", [row(duration=1e308)])
    write_rows("offset.json", [row(offset=1e308)])
    write_rows("tiny.json", [row(duration=1e-308)])
    write_rows("transcript.json", [row(text=None, text_filepath="text.gz")])
    Path("text.gz").write_bytes(gzip.compress(b"some words\n" * 1_000_000, 1) * 100)
    cut = {"id": "a", "start": 0, "duration": 1.0, "channel": 0, "type": "MonoCut"}
    supervision = {"id": "a", "recording_id": "a", "start": 1e308, "duration": 1.0}
    recording = {
        "id": "a",
        "sources": [{"type": "file", "channels": [0], "source": "a.wav"}],
        "sampling_rate": 16_000,
        "num_samples": 16_000,
        "duration": 1.0,
        "transforms": [{"name": "Speed", "kwargs": {"factor": 1e-9}}],
    }
    write_rows("cut_duration.jsonl", [{**cut, "duration": 1e308}])
    write_rows("supervision.jsonl", [{**cut, "supervisions": [supervision]}])
    write_rows("cut_rate.jsonl", [{**cut, "type": "PaddingCut", "sampling_rate": 10**12}])
    write_rows("cut_speed.jsonl", [{**cut, "recording": recording}])
    write_tables("kaldi_channel", wav=["a a.wav"], segments=[f"u a 0 1 {10**12}"])
    write_tables("kaldi_duration", wav=["a a.wav"], utt2dur=["a 1e308"])


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    """What became of each case, all of them in one capped process."""
    if sys.platform != "linux":
        pytest.skip("only Linux enforces a cap on memory")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("limits"))
        write_lengths("m.json", durations(50))
        write_lengths("long.json", [100.0] * 50, "long")
        write_rows("unread.json", [row(), "{not JSON"])
        Path("a.tar").touch()
        write_configs()
        write_huge_files()
        write_bad_rows()
        Path("calls.json").write_text(json.dumps([call for call, _ in CASES.values()]))
        ran = python(ROOT / "tests/capped_calls.py", "calls.json")
        Path("huge.json").unlink()
        Path("huge.nemo").unlink()
    # If the process dies, the cases that it did not reach are missing, and fail.
    return dict(zip(CASES, map(json.loads, ran.stdout.splitlines()), strict=False))


@pytest.mark.xdist_group("limits")
@pytest.mark.parametrize("name", CASES)
def test_beyond_a_limit_comes_a_quick_refusal(outcomes, name):
    outcome = outcomes[name]
    assert CASES[name][1] in outcome["message"]
    assert outcome["code"] == (2 if name in USAGE_ERRORS else 1)
    assert not outcome["imported_torch"]


def test_huge_numbers_that_mean_no_limit_still_work():
    write_lengths("m.json", durations(50))
    train_ds = {
        "manifest_filepath": "m.json",
        "use_lhotse": True,
        "use_bucketing": True,
        "batch_duration": 1e9,
        "batch_size": sys.maxsize,
        "max_duration": 1e9,
        "max_tps": float("inf"),
        "shard_seed": 2**256,
        "shuffle_buffer_size": sys.maxsize,
        "bucket_buffer_size": 10**12,
        "num_cuts_for_bins_estimate": 10**12,
    }
    trainer = {"limit_train_batches": 10**12, "max_steps": 10**9}
    result = asrdata.padding(config={"train_ds": train_ds, "trainer": trainer}).to_dict()
    assert result["batch_size"]["max"] == 50


def test_a_config_may_use_anchors_references_and_a_large_vocabulary():
    write_lengths("m.json", durations(50))
    Path("c.yaml").write_text(
        f"labels: &labels {json.dumps([f't{number}' for number in range(2000)])}\n"
        'name: "\\ud83d\\ude00"\n'
        "files: [m, json]\n"
        "common: &common {batch_size: 10, labels: *labels}\n"
        "train_ds: {<<: *common, manifest_filepath: '${files.0}.${files[1]}'}\n"
    )
    assert asrdata.padding(config="c.yaml").to_dict()["steps"] == 5
