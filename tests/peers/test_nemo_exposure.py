"""The exposure of a blend is that of the examples that NeMo's real loader draws."""

import pytest

import asrdata
from tests.helpers import durations, row, write_audio, write_rows

pytestmark = pytest.mark.peer

SIZES = {"en": 900, "de": 40, "fr": 300}
MAX_SECONDS = 15
WORLD_SIZE, STEPS = 2, 60


def write_blend():
    """Write a manifest for each language, with a rate in each row so that no audio is opened."""
    entries, kept = {}, {}
    for weight, (name, count) in enumerate(SIZES.items(), 1):
        seconds = [round(float(s), 2) for s in durations(count, count)]
        rows = [row(f"{name}{n}.wav", s, sampling_rate=16_000) for n, s in enumerate(seconds)]
        path, tags = write_rows(f"{name}.json", rows), {"lang": name}
        entries[name] = {"type": "nemo", "manifest_filepath": path, "weight": weight, "tags": tags}
        kept[name] = sum(s <= MAX_SECONDS for s in seconds)
    group = {"type": "group", "input_cfg": [entries["de"], entries["fr"]], "weight": 4}
    return [entries["en"], group], kept


def compare_with_nemo(nemo, train_ds, kept):
    """Yield each language's exposure, and the same figures counted from NeMo's draws."""
    train_ds = {"use_lhotse": True, "batch_duration": 80, "shuffle_buffer_size": 100, **train_ds}
    (draws,) = nemo(("tokens_side:list_draws", train_ds, WORLD_SIZE, STEPS, ["lang"]))
    sampler = {"world_size": WORLD_SIZE, "steps": STEPS}
    result = asrdata.padding(config={"train_ds": train_ds}, sampler=sampler, by="language")
    assert result.settings.method == "replay"
    assert len(draws) > 800
    assert sorted(group.name for group in result.exposure) == sorted(kept)
    for group in result.exposure:
        own = [(name, seconds) for name, seconds, language in draws if language == group.name]
        counted = {
            "rows": kept[group.name],
            "share_of_rows": len(own) / len(draws),
            "share_of_hours": sum(s for _, s in own) / sum(s for _, s, _ in draws),
            "passes": len(own) / kept[group.name],
            "unseen": 1 - len(set(own)) / kept[group.name],
        }
        yield {name: getattr(group, name) for name in counted}, counted


@pytest.mark.parametrize("temperature", [None, 0.5])
def test_a_replayed_blend_has_nemos_exposure(nemo, temperature):
    entries, kept = write_blend()
    train_ds = {"input_cfg": entries, "shard_seed": 3, "shuffle": True, "max_duration": MAX_SECONDS}
    train_ds["reweight_temperature"] = temperature
    for ours, nemos in compare_with_nemo(nemo, train_ds, kept):
        assert ours == pytest.approx(nemos)


def test_an_alt_text_counts_for_its_own_language(nemo):
    alt_text = {"translation": {"text": "eins", "lang": "de"}}
    entries = []
    for name, count, fields in ("en", 60, {"alt_text": alt_text}), ("fr", 700, {}):
        for number in range(count if fields else 0):  # NeMo loads the audio of such a row.
            write_audio(f"{name}{number}.wav", 2.0)
        rows = [
            row(f"{name}{number}.wav", 2.0, lang=name, sampling_rate=16_000, **fields)
            for number in range(count)
        ]
        entries.append({"type": "nemo", "manifest_filepath": write_rows(f"{name}.json", rows)})
    train_ds = {"input_cfg": entries, "shard_seed": 0, "batch_size": 9, "shuffle": False}
    for ours, nemos in compare_with_nemo(nemo, train_ds, {"en": 60, "de": 60, "fr": 700}):
        assert ours == pytest.approx(nemos)
