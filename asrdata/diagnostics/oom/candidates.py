"""The batches of a run that are worth trying."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from asrdata.data.tokenizers import Tokenizer
from asrdata.data.utterance import Utterance
from asrdata.diagnostics.batches.pessimistic import find_worst_batches
from asrdata.diagnostics.batches.run import Run
from asrdata.diagnostics.oom.probes import Item
from asrdata.sampling.epoch import Epoch, Integers, RowNumbers

_SHORT_ROWS = 2  # Batch normalization needs more than one.
_SHORT_SECONDS = 3.0


class Place(NamedTuple):
    """Where in a run a batch occurs."""

    epoch: int
    step: int
    rank: int


class Shape(NamedTuple):
    """The size of a padded batch: B, T and U."""

    size: int
    seconds: float
    tokens: int


@dataclass(frozen=True)
class Candidate:
    """A batch of the run that is worth trying."""

    place: Place
    shape: Shape
    rows: RowNumbers


def choose_short_shape(run: Run) -> Shape:
    """Choose a batch of short rows, but not the shortest, which may be too short for the model."""
    pool, kept = run.pool, run.schedule.kept
    seconds = min(float(np.quantile(pool.seconds[kept], 0.1)), _SHORT_SECONDS)
    tokens = seconds * np.quantile(pool.tokens[kept] / pool.seconds[kept], 0.1)
    # An attention decoder needs one token to start from, and another to predict.
    return Shape(_SHORT_ROWS, seconds, max(2, int(tokens)))


def find_candidates(run: Run, frontier: int, jobs: int | None) -> dict[str, Candidate]:
    """Find the worst batch under each criterion, and up to `frontier` more from the frontier.

    Those are the batches that no other exceeds in all of B, T and U. Memory grows with each of the
    three, so its peak lies among them.
    """
    found = {
        name: Candidate(
            Place(batch.epoch, batch.step, batch.rank),
            Shape(batch.size, batch.longest_seconds, batch.longest_tokens),
            batch._rows,
        )
        for name, batch in find_worst_batches(run, None, jobs).batches.items()
    }

    def find_epoch_frontier(number: int, pieces: Iterator[Epoch]) -> list[Candidate]:
        kept: list[Candidate] = []
        for piece in pieces:
            kept = _keep_undominated(kept + _find_piece_frontier(run, number, piece))
        return kept

    front: list[Candidate] = []
    if frontier:
        for later in run.map_epochs(find_epoch_frontier, jobs):
            front = _keep_undominated(front + later)
    known = {candidate.shape for candidate in found.values()}
    others = _thin_out([candidate for candidate in front if candidate.shape not in known], frontier)
    return found | {f"frontier_{number}": other for number, other in enumerate(others, 1)}


def _find_piece_frontier(run: Run, number: int, piece: Epoch) -> list[Candidate]:
    shapes = run.schedule.measure(piece, number)
    points = np.column_stack([shapes.size, shapes.longest_seconds, shapes.longest_tokens])
    return [
        Candidate(
            Place(number, int(piece.steps[index]), int(piece.ranks[index])),
            Shape(int(points[index, 0]), float(points[index, 1]), int(points[index, 2])),
            piece.batch(index).copy(),
        )
        for index in find_undominated(points).tolist()
    ]


def _keep_undominated(candidates: list[Candidate]) -> list[Candidate]:
    shapes = np.array([candidate.shape for candidate in candidates])
    return [candidates[index] for index in find_undominated(shapes)]


def find_undominated(points: NDArray[np.float64]) -> Integers:
    """Find the points that no other equals or exceeds on every axis; of equal ones, the first."""
    remaining = np.lexsort(-points.T)
    kept = []
    while len(remaining):
        kept.append(remaining[0])
        remaining = remaining[(points[remaining] > points[remaining[0]]).any(axis=1)]
    return np.sort(np.array(kept, np.int64))


def _thin_out(front: list[Candidate], count: int) -> list[Candidate]:
    """Keep from each stretch of T the batch that is nearest to the worst on all padded shapes."""
    if len(front) <= count:
        return sorted(front, key=lambda candidate: candidate.shape.seconds)
    size, seconds, tokens = np.array([candidate.shape for candidate in front]).T
    padded_seconds = size * seconds
    costs = padded_seconds, padded_seconds * seconds, size * tokens, padded_seconds * tokens
    scores = np.sum([cost / max(cost.max(), 1) for cost in costs], axis=0)
    stretches = np.array_split(np.argsort(seconds), count)
    return [front[stretch[scores[stretch].argmax()]] for stretch in stretches]


class ItemMaker:
    """Turns a run's rows into what a step can be given."""

    def __init__(self, run: Run, tokenizer: Tokenizer, synthetic: bool, dataset: object) -> None:
        transforms = getattr(dataset, "cut_transforms", None) or ()
        joins_cuts = any(type(transform).__name__ == "CutConcatenate" for transform in transforms)
        # Joined or mapped cuts exist only as a shape, unless the dataset does the joining itself.
        is_left_to_dataset = joins_cuts and not run.maps_batches
        self._knows_only_shapes = run.reshapes_batches and not is_left_to_dataset
        self._run, self._tokenizer, self.synthetic = run, tokenizer, synthetic
        self._utterances: dict[int, Utterance] = {}  # by row

    def make_batches(self, candidates: Sequence[Candidate]) -> list[list[Item]]:
        if self._knows_only_shapes:
            return [self.make_synthetic_batch(*candidate.shape) for candidate in candidates]
        # One fetch serves all, since it may have to unpack a whole source.
        wanted = {row for candidate in candidates for row in candidate.rows.tolist()}
        missing = sorted(wanted - self._utterances.keys())
        fetched = self._run.supply.fetch_utterances(np.array(missing, np.int32))
        self._utterances.update(zip(missing, fetched, strict=True))
        return [self._make_items(candidate.rows) for candidate in candidates]

    def _make_items(self, rows: RowNumbers) -> list[Item]:
        run = self._run
        utterances = [self._utterances[row] for row in rows.tolist()]
        origins = run.supply.find_origins(rows)
        texts = [utterance.text or "" for utterance in utterances]
        tokens = self._tokenizer.split_utterances(utterances)
        speeds = run.pool.speeds_of(rows).tolist()
        slowest = run.config.min_speed or 1.0
        items = [
            Item(
                id=origins[index].id,
                seconds=float(run.pool.seconds[row]) / slowest,
                tokens=self._fit_tokens(tokens[index], int(run.pool.tokens[row])),
                text=texts[index],
                utterance=None if self.synthetic else utterances[index],
                speed=speeds[index] * slowest,
            )
            for index, row in enumerate(rows.tolist())
        ]
        return list(map(self._pad_item, items))

    def make_synthetic_batch(self, size: int, seconds: float, tokens: int) -> list[Item]:
        """Make rows of noise that all have this length and this many tokens."""
        ids = self._fit_tokens([], tokens)
        text = ("ab" * tokens)[:tokens] if self._tokenizer.name == "chars" else "a " * tokens
        items = [Item(f"synthetic-{n}", seconds, ids, text.strip()) for n in range(size)]
        return list(map(self._pad_item, items))

    def _pad_item(self, item: Item) -> Item:
        """Give a row the length that the run's shapes have, since the step may not pad it."""
        seconds = self._run.config.pad_duration or 0.0
        return replace(item, seconds=seconds, is_padded=True) if seconds > item.seconds else item

    def _fit_tokens(self, ids: Sequence[int], count: int) -> list[int]:
        """Cut or extend ids to the count that the loader has, as with a row's other texts.

        The added ones are never the same twice running, which would cost CTC a frame.
        """
        kinds = min(2, max(self._tokenizer.vocabulary - 1, 1))
        return [*ids[:count], *(1 + position % kinds for position in range(len(ids), count))]
