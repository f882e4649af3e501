"""A sampler or a loader that the release saved goes on with the batches of the unbroken run."""

import pytest

from tests.release import stored
from tests.release.corpus import read_sample, write_training_corpus

SAMPLER_RUNS = read_sample("sampler_states.json")
LOADER_RUNS = read_sample("loader_states.json")

pytestmark = pytest.mark.parametrize("place", ["middle", "end"])


@pytest.fixture(scope="module")
def corpus_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("corpus")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        write_training_corpus()
    return folder


@pytest.fixture(autouse=True)
def in_corpus_folder(in_empty_folder, corpus_folder, monkeypatch):
    monkeypatch.chdir(corpus_folder)


def check_resuming_with_set_epoch(ranks, run, place):
    """Rank 0 saved the state, and it serves all ranks."""
    state = run["states"][place]
    expected = run["batches_by_rank_and_epoch"]
    for batches, (saved_epoch, next_epoch) in zip(ranks, expected, strict=True):
        assert len(next_epoch) > stored.MIDDLE_STEP
        batches.load_state_dict(state)
        batches.set_epoch(state["epoch"])
        assert stored.read_pass(batches) == saved_epoch[state["step"] :]
        batches.set_epoch(state["epoch"] + 1)
        assert stored.read_pass(batches) == next_epoch


@pytest.mark.parametrize("name", stored.SAMPLERS)
def test_a_sampler_goes_on_with_the_same_batches(name, place):
    check_resuming_with_set_epoch(stored.make_samplers(name), SAMPLER_RUNS[name], place)


@pytest.mark.parametrize("name", stored.LOADERS)
def test_a_loader_goes_on_with_the_same_batches(name, place):
    check_resuming_with_set_epoch(stored.make_loaders(name), LOADER_RUNS[name], place)


@pytest.mark.parametrize("name", ["fixed", "planned on two ranks", "tarred by duration"])
def test_a_loader_moves_on_to_the_next_epoch_by_itself(name, place):
    state = LOADER_RUNS[name]["states"][place]
    saved_epoch, next_epoch = LOADER_RUNS[name]["batches_by_rank_and_epoch"][-1]
    expected = saved_epoch[state["step"] :] + next_epoch
    loader = stored.make_loaders(name)[-1]
    loader.load_state_dict(state)
    batches = stored.read_pass(loader)
    # At an epoch's end, the first pass may be that epoch's empty rest or already the next epoch.
    if len(batches) < len(expected):
        batches += stored.read_pass(loader)
    assert batches == expected
