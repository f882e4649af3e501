"""The verdict on a loader of icefall's kind names cuts, arguments and fixes that its owner has."""

import random
import re
from pathlib import Path

import numpy as np
import pytest
import torch
from lhotse import CutSet, Features, MonoCut, NumpyFilesWriter, Recording, SupervisionSegment
from lhotse.audio import AudioSource
from lhotse.dataset import CutConcatenate, DynamicBucketingSampler, K2SpeechRecognitionDataset
from lhotse.utils import fastcopy
from torch.utils.data import DataLoader

import asrdata
from asrdata.reports.plots import plot_trade_offs
from tests.tokenizer_files import load_processor

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture
def cuts():
    """Cuts with stored features, whose audio is gone."""
    generator, made = random.Random(0), []
    with NumpyFilesWriter("feats") as writer:
        for number in range(100):
            name, frames = f"cut-{number}", generator.randrange(200, 900)
            seconds = frames / 100
            key = writer.write(name, np.zeros((frames, 2), np.float32))
            stored = writer.name, writer.storage_path, key
            features = Features("fbank", frames, 2, 0.01, 16_000, 0, seconds, *stored, name, 0)
            source = AudioSource("file", [0], f"{name}.wav")
            recording = Recording(name, [source], 16_000, frames * 160, seconds)
            text = " ".join(generator.choices(["some", "more", "words"], k=frames // 50))
            span = SupervisionSegment(name, name, 0, seconds, text=text)
            made.append(MonoCut(name, 0, seconds, 0, [span], features, recording))
    return made


def set_text(cuts, number, text):
    span = fastcopy(cuts[number].supervisions[0], text=text)
    cuts[number] = fastcopy(cuts[number], supervisions=[span])


def make_loader(cuts, transforms=(), **settings):
    cuts = CutSet(cuts) if isinstance(cuts, list) else cuts
    settings = {"max_duration": 60, "num_buckets": 4, "shuffle": True, **settings}
    dataset = K2SpeechRecognitionDataset(cut_transforms=list(transforms), return_cuts=True)
    return DataLoader(dataset, sampler=DynamicBucketingSampler(cuts, **settings), batch_size=None)


def report(source, **arguments):
    return asrdata.report(source, output="run.html", jobs=1, **arguments)


def find_cause(result, code):
    (cause,) = (cause for cause in result.causes if cause.code == code)
    return cause


def count_characters(loader):
    return [len(text) for batch in loader for text in batch["supervisions"]["text"]]


def paste(fix, cuts):
    names = {"cuts": CutSet(cuts)}
    exec(fix, names)
    return names["cuts"]


@pytest.mark.parametrize("audio", ["headers", "none"])
def test_a_text_of_none_is_an_error_and_its_fix_lets_the_loader_run(cuts, audio):
    set_text(cuts, 70, None)
    set_text(cuts, 71, "")
    cuts[70] = cuts[70].with_id('it\'s "odd"\n')
    with pytest.raises(TypeError, match="NoneType"):
        count_characters(make_loader(cuts))
    result = report(make_loader(cuts), audio=audio)
    cause = result.causes[0]
    assert (result.ready, cause.severity, cause.effect) == (
        False,
        "error",
        "It leaves out this row.",
    )
    assert [row.id for row in cause.blamed] == [cuts[70].id]
    assert [row.id for row in find_cause(result, "empty_text").blamed] == ["cut-71"]
    mended = make_loader(paste(cause.fix, cuts))
    assert len(count_characters(mended)) == 99
    assert report(mended).ready


def test_the_effect_of_a_filter_is_that_of_a_sampler_made_anew(cuts):
    longest = max(range(100), key=lambda number: cuts[number].duration)
    set_text(cuts, longest, "some words " * 60)
    before = report(make_loader(cuts))
    cause = find_cause(before, "long_transcripts")
    after = report(make_loader(paste(cause.fix, cuts)))
    assert after.padding.settings.bins != before.padding.settings.bins
    assert after.padding.rows.utterances == 99
    assert cause.effect.endswith(f"to {after.pessimistic.batches['padded_tokens'].value:,.0f}.")
    assert f"(cut-{longest})" in str(cause.blamed[0])


def test_a_filter_counts_the_other_cuts_with_the_same_id(cuts):
    set_text(cuts, 3, None)
    cuts[3] = cuts[3].with_id("cut-4")
    cause = report(make_loader(cuts), audio="none").causes[0]
    assert cause.effect == "It leaves out this row, and 1 more with the same id."
    assert len(list(paste(cause.fix, cuts))) == 98


def test_an_id_that_each_pass_makes_anew_gives_no_filter(cuts):
    set_text(cuts, 3, None)
    padded = CutSet(cuts).map(lambda cut: cut.pad(duration=10), apply_fn=None)
    assert report(make_loader(padded), audio="none").causes[0].fix is None


def test_check_names_the_cuts_of_a_cut_set(cuts):
    set_text(cuts, 7, "")
    (problem,) = asrdata.check(CutSet(cuts), audio="none").problems
    assert (problem.id, problem.place) == ("cut-7", "CutSet:8 (cut-7)")


def test_the_advice_names_arguments_and_no_command_line(cuts):
    set_text(cuts, 7, "")
    result = report(make_loader(cuts, drop_last=True, world_size=2, rank=0))
    advice = [*(cause.advice for cause in result.causes), *map(str, result.unchecked)]
    assert len(advice) >= 7
    assert [text for text in advice if re.search("--|asrdata |config", text)] == []
    assert "features_without_audio" not in [cause.code for cause in result.causes]
    cause = find_cause(result, "rows_missed")
    assert cause.advice.startswith("Give the sampler drop_last=False.")
    assert "the largest batch" in cause.effect


def test_unknown_tokens_are_in_the_title_of_their_reason(cuts):
    tokenizer = load_processor("en")
    set_text(cuts, 7, "some more words some more words \N{SNOWMAN}7")
    cause = find_cause(report(make_loader(cuts), tokenizer=tokenizer), "unusual_digits")
    assert "unknown tokens" in cause.title
    assert "tokens are <unk>" in cause.evidence


def try_batches(loader, step, limit):
    return asrdata.oom(
        loader, step=lambda _: step, device="cpu", memory_limit=limit, sampler={"epochs": 3}
    )


def test_a_loss_that_is_not_finite_is_in_the_summary_with_its_row(cuts):
    longest = max(cuts, key=lambda cut: cut.duration).id

    weight = torch.nn.Parameter(torch.ones(1))
    optimizer = torch.optim.SGD([weight], lr=0.1)

    def step(batch):
        weight.sum().backward()
        optimizer.step()
        has_row = longest in [cut.id for cut in batch["supervisions"]["cut"]]
        return torch.tensor(torch.inf if has_row else 1.0)

    loader = make_loader(cuts, max_duration=20)
    result = try_batches(loader, step, "1GiB")
    assert result.fits
    assert "The loss is not finite in" in str(result)
    cause = find_cause(report(loader, sampler={"epochs": 3}, oom=result), "loss_not_finite")
    assert longest in cause.evidence
    assert "asrdata.oom(loader" in cause.advice


def test_the_advice_on_memory_has_one_name_for_the_budget(cuts):
    def step(batch):
        torch.empty(batch["inputs"].numel(), 256)

    loader = make_loader(cuts)
    result = report(loader, sampler={"epochs": 3}, oom=try_batches(loader, step, "8MiB"))
    cause = find_cause(result, "out_of_memory")
    assert cause.fix.startswith("max_duration=")
    assert cause.advice == f"Give the sampler {cause.fix}."


def test_token_padding_of_joined_cuts_is_that_of_the_real_batches(cuts):
    loader = make_loader(cuts, [CutConcatenate(gap=0.1, duration_factor=2)])
    meter = asrdata.PaddingMeter()
    for batch in loader:
        meter.update(batch)
    assert meter.utterances < 70
    assert asrdata.padding(loader).tokens == pytest.approx(meter.scalars("")["tokens"])


def test_a_planned_sampler_takes_the_tokenizer_where_its_plan_needs_none(cuts):
    tokenizer, lhotse = load_processor("en"), make_loader(cuts).sampler
    own = asrdata.padding(asrdata.PlannedSampler.from_sampler(lhotse, tokenizer=tokenizer))
    given = report(asrdata.PlannedSampler.from_sampler(lhotse), tokenizer=tokenizer).padding
    assert (given.tokens, given.audio) == (own.tokens, own.audio)
    by_characters = asrdata.PlannedSampler.from_sampler(lhotse, token_buckets=2)
    with pytest.raises(asrdata.UsageError, match="Give the tokenizer to"):
        asrdata.padding(by_characters, tokenizer=tokenizer)
    by_tokens = asrdata.PlannedSampler.from_sampler(lhotse, token_buckets=2, tokenizer=tokenizer)
    assert (
        asrdata.padding(by_tokens, tokenizer=tokenizer).tokens == asrdata.padding(by_tokens).tokens
    )


def test_tune_says_to_keep_a_run_that_it_cannot_improve(cuts):
    result = asrdata.tune(make_loader(cuts, num_buckets=10), sampler={"num_buckets": 2})
    assert not result.improves
    assert str(result).startswith("Keep your run")
    assert result.lhotse_snippet.startswith("# Your run pads")
    shown = result._repr_html_()
    assert "TunedSampler" in shown
    assert not re.search("NeMo|--num-buckets|limit_train_batches", shown)


def test_the_page_names_cuts_by_their_ids(cuts):
    set_text(cuts, 7, "")
    cuts[7] = cuts[7].with_id("<b>7")
    report(make_loader(cuts, num_buckets=2), audio="none")
    page = Path("run.html").read_text("utf-8")
    places = re.findall('<bdi class="place">(.*?)</bdi>', page)
    assert len(places) > 5
    assert {place for place in places if not place.startswith("cut-")} == {"CutSet", "&lt;b&gt;7"}
    assert not re.search("--text-field|--listen|--num-buckets", page)


def test_dropped_rows_do_not_set_the_scale_of_the_plot_of_tune(cuts):
    result = asrdata.tune(make_loader(cuts, drop_last=True))
    steps = [point.steps for point in result.trade_offs]
    assert max(steps) > 3 * min(steps)
    shares = re.findall(r">(\d+)%<", plot_trade_offs(result).decode())
    assert 0 < max(map(int, shares)) <= 100
