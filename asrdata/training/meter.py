"""The padding of the batches that a training loop really sees."""

from collections.abc import Mapping
from typing import Any

from asrdata.config.tokenizers import TokenizerLike
from asrdata.data.tokenizers import load_tokenizer
from asrdata.data.transcripts import Transcript
from asrdata.errors import UsageError, counted
from asrdata.training.hugging_face_batches import (
    get_inputs,
    is_hugging_face_batch,
    measure_inputs,
    measure_labels,
)

_LENGTH_KEYS = (
    ("features", "feature_lengths"),
    ("features", "features_lens"),
    ("audio", "audio_lengths"),
    ("audio", "audio_lens"),
    ("inputs", "input_lens"),
)
_TOKEN_KEYS = (("tokens", "token_lengths"), ("transcript", "transcript_lens"))
_WRONG_AXIS = (
    "A length exceeds axis 1 of its padded tensor, which PaddingMeter takes for time. "
    "Pass (inputs.transpose(1, 2), lengths)."
)


class PaddingMeter:
    """Measures the padding of the batches that a training loop really sees.

    Sums stay on the batch's device until they are read, so an update never waits for the GPU.

    Parameters
    ----------
    tokenizer : str, path, tokenizer or callable, default "chars"
        Counts the tokens of Lhotse's batches, which hold only text. It is given as for `padding`.

    Attributes
    ----------
    batches, utterances : int
        How many have been counted since the last `reset`.

    Examples
    --------
    >>> meter = asrdata.PaddingMeter()
    >>> meter.update((torch.zeros(2, 100), torch.tensor([100, 50])))
    >>> meter.scalars()
    {'padding/audio': 0.25, 'padding/batch_size': 2.0}
    >>> meter.reset()
    """

    def __init__(self, tokenizer: TokenizerLike = "chars") -> None:
        self._tokenizer = load_tokenizer(tokenizer)
        self.reset()

    def reset(self) -> None:
        """Forget the batches that have been counted."""
        self.batches = 0
        self.utterances = 0
        self._real: dict[str, Any] = {}
        self._padded: dict[str, Any] = {}
        self._inferred: set[str] = set()  # the figures that no length or mask has stated
        self._overlong_rows: Any = 0  # on a GPU, where looking at each batch would mean waiting

    def update(self, batch: Any) -> None:
        """Count one batch.

        Parameters
        ----------
        batch : CutSet, tuple, dict or object
            A CutSet, or the dict of Lhotse's `K2SpeechRecognitionDataset`: only their supervisions
            count as real, so padding that was filled with noise is still seen. Or a tuple
            ``(inputs, lengths)`` or ``(audio, lengths, tokens, token_lengths)``, with time on the
            second axis. Or a dict or object with `features` and `feature_lengths`, or `audio` and
            `audio_lengths`, and perhaps `tokens` and `token_lengths`. Or a batch of Hugging Face,
            with `input_values` or `input_features`, and perhaps `attention_mask` and `labels`.
        """
        if isinstance(batch, tuple) and batch and hasattr(batch[0], "is_lazy"):
            batch = batch[0]
        if isinstance(batch, Mapping) and "supervisions" in batch:
            size = self._add_dataset_batch(batch["inputs"], batch["supervisions"])
        elif is_hugging_face_batch(batch):
            size = self._add_hugging_face_batch(batch)
        elif hasattr(batch, "is_lazy"):
            size = self._add_cuts(list(batch))
        else:
            audio, tokens = _find_padded_tensors(batch)
            self._add_tensor("audio", *audio)
            if tokens:
                self._add_tensor("tokens", *tokens)
            size = len(audio[0])
        self.batches += 1
        self.utterances += size

    def scalars(self, prefix: str = "padding/") -> dict[str, float]:
        """Return the figures so far, for an experiment tracker.

        Parameters
        ----------
        prefix : str
            The start of each name.

        Returns
        -------
        dict of str to float
            "audio" and "tokens" as fractions of the padded size, and the mean "batch_size".
            For Hugging Face's labels, and its inputs without a mask, a figure is left out if no
            padding shows, since it may be hidden by dither or be an ordinary token.
        """
        if self._overlong_rows:
            raise UsageError(_WRONG_AXIS)
        values = {}
        for name in self._padded:
            real, padded = float(self._real[name]), float(self._padded[name])
            if padded and not (real == padded and name in self._inferred):
                values[name] = 1 - real / padded
        if self.batches:
            values["batch_size"] = self.utterances / self.batches
        return {prefix + name: value for name, value in values.items()}

    def __str__(self) -> str:
        values = self.scalars("")
        ratios = [f"{name} {values[name]:.2%}" for name in ("audio", "tokens") if name in values]
        return f"padding: {', '.join(ratios) or 'none seen'} in {counted(self.batches, 'batch')}"

    def _add_cuts(self, cuts: list[Any]) -> int:
        """Count a batch of cuts, and return its size."""
        spoken = (sum(span.duration for span in cut.supervisions or [cut]) for cut in cuts)
        real = sum(map(min, spoken, (cut.duration for cut in cuts)))  # Speakers may overlap.
        self._add_totals("audio", real, len(cuts) * max((cut.duration for cut in cuts), default=0))
        self._add_transcripts(list(map(_read_transcript, cuts)))
        return len(cuts)

    def _add_dataset_batch(self, inputs: Any, spans: Mapping[str, Any]) -> int:
        """Count a batch of `K2SpeechRecognitionDataset`, and return its size."""
        lengths = spans["num_frames" if "num_frames" in spans else "num_samples"]
        self._add_tensor("audio", inputs, lengths)
        # A model takes each supervision's text for a sequence, also where a cut has several.
        texts = spans.get("text", ())
        cuts = spans.get("cut", [None] * len(texts))  # with `return_cuts`
        pairs = zip(texts, cuts, strict=False)
        self._add_transcripts([_make_transcript(text or "", cut) for text, cut in pairs])
        return len(inputs)

    def _add_hugging_face_batch(self, batch: Mapping[str, Any]) -> int:
        """Count a batch of one of Hugging Face's collators, and return its size."""
        for name, totals in ("audio", measure_inputs(batch)), ("tokens", measure_labels(batch)):
            if totals is None:
                continue
            self._add_totals(name, totals.real, totals.padded)
            if totals.is_inferred:
                self._inferred.add(name)
        return len(get_inputs(batch))

    def _add_transcripts(self, transcripts: list[Transcript]) -> None:
        counts = [len(tokens) for tokens in self._tokenizer.split_transcripts(transcripts)]
        self._add_totals("tokens", sum(counts), len(counts) * max(counts, default=0))

    def _add_tensor(self, name: str, padded: Any, lengths: Any) -> None:
        kind = str(getattr(lengths, "dtype", "int"))
        if getattr(lengths, "ndim", 1) != 1 or "int" not in kind or padded.ndim < 2:
            raise UsageError("PaddingMeter needs a padded tensor, and its lengths as integers.")
        size, width = padded.shape[:2]
        if str(getattr(lengths, "device", "cpu")) != "cpu":
            self._overlong_rows = self._overlong_rows + (lengths > width).sum()
        elif max(_to_list(lengths)) > width:
            raise UsageError(_WRONG_AXIS)
        real = lengths.sum() if hasattr(lengths, "sum") else sum(lengths)
        self._add_totals(name, real, size * width)

    def _add_totals(self, name: str, real: Any, padded: Any) -> None:
        self._real[name] = _add_across_devices(self._real.get(name, 0), real)
        self._padded[name] = _add_across_devices(self._padded.get(name, 0), padded)


def _add_across_devices(total: Any, more: Any) -> Any:
    """Add numbers or tensors, which under `DataParallel` are on several devices."""
    if hasattr(total, "to") and hasattr(more, "to"):
        more = more.to(total.device)
    return total + more


def _read_transcript(cut: Any) -> Transcript:
    texts = (span.text for span in cut.supervisions if span.text is not None)
    return _make_transcript(" ".join(texts), cut)


def _make_transcript(text: str, cut: Any) -> Transcript:
    """Give a text its cut's language, by which an aggregate tokenizer goes."""
    language = cut.supervisions[0].language if cut is not None and cut.supervisions else None
    return Transcript(text, language, {})


def _to_list(lengths: Any) -> Any:
    return lengths.tolist() if hasattr(lengths, "tolist") else lengths


def _find_padded_tensors(batch: Any) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
    """Find the padded audio with its lengths, and the same for the tokens if there are any."""
    if isinstance(batch, tuple | list) and len(batch) >= 2:
        has_tokens = len(batch) >= 4 and getattr(batch[2], "ndim", 0) == 2
        return tuple(batch[:2]), tuple(batch[2:4]) if has_tokens else ()

    def get(key: str) -> Any:
        return batch.get(key) if isinstance(batch, Mapping) else getattr(batch, key, None)

    def find_pair(choices: tuple[tuple[str, str], ...]) -> tuple[Any, ...]:
        pairs = ((get(padded), get(lengths)) for padded, lengths in choices)
        return next((pair for pair in pairs if pair[0] is not None and pair[1] is not None), ())

    if audio := find_pair(_LENGTH_KEYS):
        return audio, find_pair(_TOKEN_KEYS)
    raise UsageError(
        f"PaddingMeter cannot find the lengths in a {type(batch).__name__}. "
        "Pass the tuple (padded_inputs, lengths)."
    )
