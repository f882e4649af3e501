"""Cuts whose stored features cannot share a batch with those of the other cuts."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from asrdata.data.cut_fields import MALFORMED_ERRORS, list_plain_cuts
from asrdata.data.reading import Block
from asrdata.data.utterance import Row, Utterance
from asrdata.diagnostics.check.cut_rules import is_lhotse_cut
from asrdata.diagnostics.check.nemo_rules import Finding


class Layout(NamedTuple):
    bins: int
    frame_shift: float  # seconds


class FeatureLayouts:
    """Compares each cut with the commonest layout among the first cuts of the corpus.

    No later cut has a say, so that a row can be judged, and written by `--fix`, when it is read.
    """

    def __init__(self) -> None:
        self._usual: Layout | None = None  # None for cuts without features
        self._example: Utterance | None = None

    def note_block(self, block: Block) -> Block:
        """Choose the usual layout if this is the first block of cuts, and return the block."""
        if self._example is None and (cuts := list(filter(is_lhotse_cut, block))):
            layouts = [_get_layout(cut.row) for cut in cuts]
            ((self._usual, _),) = Counter(layouts).most_common(1)
            self._example = cuts[layouts.index(self._usual)]
        return block

    def check(self, utterance: Utterance) -> Iterator[Finding]:
        """Yield how a row's features differ from the usual ones."""
        if self._example is None or not is_lhotse_cut(utterance):
            return
        layout = _get_layout(utterance.row)
        # Where most cuts have no features, batches are made from the audio.
        if layout == self._usual or (self._usual is None and _has_audio(utterance.row)):
            return
        place = f"{self._example.source.path}:{self._example.line}"
        yield (
            "mixed_features",
            f"the cut has {_describe_layout(layout)}"
            f"{' but no audio' if self._usual is None else ''}, "
            f"and {place} has {_describe_layout(self._usual)}",
        )


def _get_layout(cut: Row) -> Layout | None:
    try:
        first = next(list_plain_cuts(cut), cut)
        stated = first.get("features", first)  # A PaddingCut has these fields itself.
        return Layout(int(stated["num_features"]), float(stated["frame_shift"]))
    except MALFORMED_ERRORS:
        return None


def _has_audio(cut: Row) -> bool:
    return all("recording" in part for part in list_plain_cuts(cut))


def _describe_layout(layout: Layout | None) -> str:
    if layout is None:
        return "no stored features"
    return f"{layout.bins} bins every {layout.frame_shift * 1000:g} ms"
