"""The padding of the batches that a training loop really sees."""

from collections.abc import Mapping
from typing import Any

from asrdata.errors import UsageError, counted

_LENGTH_KEYS = (
    ("features", "feature_lengths"),
    ("features", "features_lens"),
    ("audio", "audio_lengths"),
    ("audio", "audio_lens"),
    ("inputs", "input_lens"),
)
_TOKEN_KEYS = (("tokens", "token_lengths"), ("transcript", "transcript_lens"))


class PaddingMeter:
    """Measures the padding of the batches that a training loop really sees.

    Sums stay on the batch's device until they are read, so an update never waits for the GPU.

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

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        """Forget the batches that have been counted."""
        self.batches = 0
        self.utterances = 0
        self._real: dict[str, Any] = {}
        self._padded: dict[str, float] = {}

    def update(self, batch: Any) -> None:
        """Count one batch.

        Parameters
        ----------
        batch : CutSet, tuple, dict or object
            A CutSet, or the dict of Lhotse's `K2SpeechRecognitionDataset`: only their supervisions
            count as real, so padding that was filled with noise is still seen. Or a tuple
            ``(inputs, lengths)`` or ``(audio, lengths, tokens, token_lengths)``, with time on the
            second axis. Or a dict or object with `features` and `feature_lengths`, or `audio` and
            `audio_lengths`, and perhaps `tokens` and `token_lengths`.
        """
        if isinstance(batch, tuple) and batch and hasattr(batch[0], "is_lazy"):
            batch = batch[0]
        if isinstance(batch, Mapping) and "supervisions" in batch:
            spans, inputs = batch["supervisions"], batch["inputs"]
            self._add(
                "audio", inputs, spans["num_frames" if "num_frames" in spans else "num_samples"]
            )
            size = len(inputs)
        elif hasattr(batch, "is_lazy"):
            cuts = list(batch)
            spoken = (sum(span.duration for span in cut.supervisions or [cut]) for cut in cuts)
            real = sum(map(min, spoken, (cut.duration for cut in cuts)))  # Speakers may overlap.
            size = len(cuts)
            self._add_totals("audio", real, size * max((cut.duration for cut in cuts), default=0))
        else:
            audio, tokens = _find_padded_tensors(batch)
            self._add("audio", *audio)
            if tokens:
                self._add("tokens", *tokens)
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
        """
        values = {
            name: 1 - float(self._real[name]) / padded
            for name, padded in self._padded.items()
            if padded
        }
        if self.batches:
            values["batch_size"] = self.utterances / self.batches
        return {prefix + name: value for name, value in values.items()}

    def __str__(self) -> str:
        values = self.scalars("")
        ratios = [f"{name} {values[name]:.2%}" for name in ("audio", "tokens") if name in values]
        return f"padding: {', '.join(ratios) or 'none seen'} in {counted(self.batches, 'batch')}"

    def _add(self, name: str, padded: Any, lengths: Any) -> None:
        kind = str(getattr(lengths, "dtype", "int"))
        if getattr(lengths, "ndim", 1) != 1 or "int" not in kind or padded.ndim < 2:
            raise UsageError("PaddingMeter needs a padded tensor, and its lengths as integers.")
        if (
            str(getattr(lengths, "device", "cpu")) == "cpu"
            and max(_to_list(lengths)) > padded.shape[1]
        ):
            raise UsageError(
                f"A length exceeds axis 1 of {tuple(padded.shape)}, which PaddingMeter takes for "
                "time. Pass (inputs.transpose(1, 2), lengths)."
            )
        real = lengths.sum() if hasattr(lengths, "sum") else sum(lengths)
        self._add_totals(name, real, padded.shape[0] * padded.shape[1])

    def _add_totals(self, name: str, real: Any, padded: float) -> None:
        self._real[name] = self._real.get(name, 0) + real
        self._padded[name] = self._padded.get(name, 0) + padded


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
