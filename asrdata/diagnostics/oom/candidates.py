"""The batches of a run that are worth trying."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from asrdata.data.tokenizers import Tokenizer
from asrdata.diagnostics.batches.pessimistic import find_worst_batches
from asrdata.diagnostics.batches.run import Run
from asrdata.diagnostics.oom.probes import Item
from asrdata.sampling.epoch import Epoch, Integers, RowNumbers


@dataclass(frozen=True)
class Candidate:
    place: tuple[int, int, int]  # epoch, step, rank
    shape: tuple[int, float, int]  # B, T, U
    rows: RowNumbers


def find_candidates(run: Run, frontier: int, jobs: int | None) -> dict[str, Candidate]:
    """The worst batch under each criterion, and up to `frontier` more from the frontier.

    Those are the batches that no other exceeds in all of B, T and U. Memory grows with each of the
    three, so its peak lies among them.
    """
    found = {
        name: Candidate(
            (b.epoch, b.step, b.rank), (b.size, b.longest_seconds, b.longest_tokens), b._rows
        )
        for name, b in find_worst_batches(run, None, jobs).batches.items()
    }

    def find_epoch_frontier(number: int, pieces: Iterator[Epoch]) -> list[Candidate]:
        own: list[Candidate] = []
        for piece in pieces:
            own = _keep_undominated(own + _find_piece_frontier(run, number, piece))
        return own

    front: list[Candidate] = []
    for later in run.map_epochs(find_epoch_frontier, jobs) if frontier else ():
        front = _keep_undominated(front + later)
    known = {candidate.shape for candidate in found.values()}
    others = _thinned([candidate for candidate in front if candidate.shape not in known], frontier)
    return found | {f"frontier_{number}": other for number, other in enumerate(others, 1)}


def _find_piece_frontier(run: Run, number: int, piece: Epoch) -> list[Candidate]:
    shapes = run.schedule.measure(piece, number)
    points = np.column_stack([shapes.size, shapes.longest_seconds, shapes.longest_tokens])
    return [
        Candidate(
            (number, int(piece.steps[at]), int(piece.ranks[at])),
            (int(points[at, 0]), float(points[at, 1]), int(points[at, 2])),
            piece.batch(at).copy(),
        )
        for at in undominated(points).tolist()
    ]


def _keep_undominated(candidates: list[Candidate]) -> list[Candidate]:
    shapes = np.array([candidate.shape for candidate in candidates])
    return [candidates[at] for at in undominated(shapes)]


def undominated(points: NDArray[np.float64]) -> Integers:
    """The points that no other equals or exceeds on every axis; of equal points, the first."""
    remaining = np.lexsort(-points.T)
    kept = []
    while len(remaining):
        kept.append(remaining[0])
        remaining = remaining[(points[remaining] > points[remaining[0]]).any(axis=1)]
    return np.sort(np.array(kept, np.int64))


def _thinned(front: list[Candidate], count: int) -> list[Candidate]:
    """From each stretch of T, the batch that comes nearest to the worst on all padded shapes."""
    if len(front) <= count:
        return sorted(front, key=lambda candidate: candidate.shape[1])
    b, t, u = np.array([candidate.shape for candidate in front]).T
    score: Any = sum(cost / max(cost.max(), 1) for cost in (b * t, b * t * t, b * u, b * t * u))
    return [front[part[score[part].argmax()]] for part in np.array_split(np.argsort(t), count)]


class ItemMaker:
    """Turns a run's rows into what a step can be given."""

    def __init__(self, run: Run, tokenizer: Tokenizer, synthetic: bool) -> None:
        self._run, self._tokenizer, self.synthetic = run, tokenizer, synthetic

    def of_batches(self, candidates: Sequence[Candidate]) -> list[list[Item]]:
        run, config = self._run, self._run.config
        if config.concatenate:  # The joined cuts exist only as a shape.
            return [self.of_shape(*candidate.shape) for candidate in candidates]

        def items(rows: RowNumbers) -> list[Item]:
            own = run.supply.fetch_utterances(rows)
            tokens = self._tokenizer.split([utterance.text or "" for utterance in own])
            slowest = config.min_speed or 1.0
            return [
                Item(
                    origin.id,
                    float(run.pool.seconds[row]) / slowest,
                    ids,
                    utterance.text or "",
                    None if self.synthetic else utterance,
                    speed * slowest,
                )
                for row, speed, origin, utterance, ids in zip(
                    rows.tolist(),
                    run.pool.speeds_of(rows).tolist(),
                    run.supply.find_origins(rows),
                    own,
                    tokens,
                    strict=True,
                )
            ]

        return [items(candidate.rows) for candidate in candidates]

    def of_shape(self, size: int, seconds: float, tokens: int) -> list[Item]:
        """Noise, and tokens that are never the same twice running, as CTC likes them."""
        ids = [
            1 + position % min(2, max(self._tokenizer.vocabulary - 1, 1))
            for position in range(tokens)
        ]
        text = ("ab" * tokens)[:tokens] if self._tokenizer.name == "chars" else "a " * tokens
        return [Item(f"synthetic-{n}", seconds, ids, text.strip()) for n in range(size)]
