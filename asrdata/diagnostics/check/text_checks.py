"""The checks of a row's transcript against the model's vocabulary and frames."""

from collections.abc import Iterator, Sequence

from asrdata.audio.samples import to_samples
from asrdata.config.nemo.encoders import ModelLengths, apply_stages
from asrdata.data.ledger import excerpt
from asrdata.diagnostics.check.alignment import Loss, count_frames_needed, find_frame_counter
from asrdata.diagnostics.check.control_codes import find_control_codes
from asrdata.diagnostics.check.nemo_rules import Finding
from asrdata.diagnostics.check.plan import CheckSettings, Spelling

_LISTED_CODES = 10


def check_text(
    text: str | None, tokens: Sequence[object], unknown_ids: frozenset[int], settings: CheckSettings
) -> Iterator[Finding]:
    """Yield what is wrong with a transcript, whatever its audio is."""
    if not text or text.isspace():
        yield "empty_text", "the row has no text" if text is None else "the text is empty"
        return
    if codes := find_control_codes(text):
        distinct = "".join(sorted(set(codes))[:_LISTED_CODES])
        yield "control_codes", f"{distinct!a} in {excerpt(text)}"
    if settings.labels is not None:
        yield from _check_characters(text, settings.labels, settings.spelling)
    if unknown_ids and not unknown_ids.isdisjoint(tokens):
        unknown = sum(token in unknown_ids for token in tokens)
        # SentencePiece makes two tokens of a word that it cannot read: a space, and <unk>.
        kind = "mostly_unknown" if 2 * unknown >= len(tokens) else "unknown_tokens"
        yield kind, f"{unknown} of {len(tokens)} tokens are <unk>: {excerpt(text)}"


def check_length(
    seconds: float, tokens: Sequence[object], settings: CheckSettings
) -> Iterator[Finding]:
    """Yield why a row's audio is too long or too short, for its features or its transcript."""
    config, model = settings.featurizer, settings.model
    seconds = max(seconds, settings.padded_seconds)
    samples = to_samples(seconds, config.sample_rate)
    fixed_seconds = settings.whisper_seconds
    if fixed_seconds and samples > to_samples(fixed_seconds, config.sample_rate):
        yield "too_long", f"Whisper hears only the first {fixed_seconds:g} s of {seconds:.10g} s"
    if settings.most_tokens and len(tokens) > settings.most_tokens:
        message = f"Whisper has room for {settings.most_tokens} tokens of text, not {len(tokens):,}"
        yield "too_many_tokens", message
    if config.frames(samples) < 2:
        yield "too_short", f"{seconds:g} s is too short for the two frames that normalizing needs"
    elif settings.subsampling is not None:
        frames = max(0, find_frame_counter(settings.subsampling)(seconds, config))
        yield from _check_alignment("unalignable", tokens, frames, settings.loss)
    elif model and model.limits_tokens:
        kind = "unalignable" if model.loss == "ctc" else "unalignable_for_ctc"
        frames = count_model_frames(samples, model, settings)
        # Each added token differs from its neighbour.
        edges = [object() for _ in range(settings.added_tokens)]
        yield from _check_alignment(kind, [*tokens, *edges], frames, "ctc")


def count_model_frames(samples: int, model: ModelLengths, settings: CheckSettings) -> int:
    """Count the frames that a config's encoder gives its loss."""
    if model.preprocessor is None:
        return apply_stages(model.encoder, settings.featurizer.frames(samples))
    return apply_stages((*model.preprocessor, *model.encoder), samples)


def _check_characters(
    text: str, labels: frozenset[str], spelling: Spelling | None
) -> Iterator[Finding]:
    characters = spelling.normalize(text) if spelling else text
    if not (unknown := set(characters) - labels):
        return
    message = f"{excerpt(''.join(sorted(unknown)))} not in labels: {excerpt(text)}"
    yield "unknown_characters", message
    letters = "".join(characters.split())
    lost = sum(letter in unknown for letter in letters)
    if spelling and 2 * lost >= len(letters):
        yield "mostly_unknown", f"NeMo drops {lost} of {len(letters)} characters: {excerpt(text)}"


def _check_alignment(
    kind: str, tokens: Sequence[object], frames: int, loss: Loss
) -> Iterator[Finding]:
    if 2 * len(tokens) <= frames:  # Even a blank after every token would fit.
        return
    needed = count_frames_needed(tokens, loss)
    if needed > frames:
        yield (
            kind,
            f"{len(tokens)} tokens need {needed} frames for {loss}, "
            f"and subsampling leaves {frames}",
        )
