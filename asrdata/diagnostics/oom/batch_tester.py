"""Probing a run's batches with a step, and naming the batch if the step fails on it."""

from collections.abc import Callable, Mapping

import numpy as np

from asrdata.data.ledger import escape_control_codes
from asrdata.diagnostics.batches.run import Run
from asrdata.diagnostics.oom.candidates import Candidate, ItemMaker, Place, Shape
from asrdata.diagnostics.oom.probes import BatchError, Item, Outcome, Prober, StepError
from asrdata.errors import counted
from asrdata.runtime import progress
from asrdata.sampling.epoch import RowNumbers

# How kernels fail whose 32-bit indexes overflow.
_SIGNS_OF_OVERFLOW = (
    "illegal memory access",
    "invalid configuration argument",
    "32BitIndexMath",
    "Segmentation fault",
)


class BatchTester:
    """Tries the batches of a run, and of changed runs, on one step."""

    def __init__(self, run: Run, prober: Prober, maker: ItemMaker) -> None:
        self.run, self.device = run, prober.device
        self.outcomes: list[Outcome] = []  # of every probe so far
        self._prober, self._maker = prober, maker

    def try_candidates(self, candidates: Mapping[str, Candidate]) -> dict[str, Outcome]:
        """Probe each candidate. A batch that is the worst in several ways is tried once."""
        names: dict[Place, str] = {}
        for name, candidate in candidates.items():
            names.setdefault(candidate.place, name)
        batches = self._maker.make_batches([candidates[name] for name in names.values()])
        by_place = {}
        with progress.task("Trying batches", len(names), "batches") as advance:
            for (place, name), items in zip(names.items(), batches, strict=True):
                title = f"{name} (epoch {place.epoch}, step {place.step}, rank {place.rank})"
                by_place[place] = self._probe(items, title, candidates[name].rows.copy)
                advance(1)
        return {name: by_place[candidate.place] for name, candidate in candidates.items()}

    def try_row(self, row: int) -> Outcome:
        """Probe a batch of one row."""
        pool, rows = self.run.pool, np.array([row], np.int32)
        shape = Shape(1, float(pool.seconds[row]), int(pool.tokens[row]))
        (items,) = self._maker.make_batches([Candidate(Place(0, 0, 0), shape, rows)])
        return self._probe(items, "a row by itself", rows.copy)

    def try_shape(self, size: int, seconds: float, tokens: int) -> Outcome:
        """Probe a batch of noise."""
        items = self._maker.make_synthetic_batch(size, seconds, tokens)
        return self._probe(items, "noise", lambda: self._find_rows_within(seconds, tokens))

    def _probe(self, items: list[Item], title: str, find_rows: Callable[[], RowNumbers]) -> Outcome:
        try:
            outcome = self._prober.probe(items)
        except BatchError as error:
            lines = [str(error), _describe_items(title, items), *self._name_extremes(find_rows())]
            if any(sign in str(error) for sign in _SIGNS_OF_OVERFLOW):
                lines.append(
                    "Some kernels, such as torchaudio's rnnt_loss, fail in this way on a tensor "
                    "of more than 2^31 values. If so, only a smaller batch helps."
                )
            raise StepError("\n".join(lines)) from error.__cause__
        self.outcomes.append(outcome)
        return outcome

    def _find_rows_within(self, seconds: float, tokens: int) -> RowNumbers:
        pool, kept = self.run.pool, self.run.supply.kept
        is_within = kept & (pool.seconds <= seconds) & (pool.tokens <= tokens)
        return np.flatnonzero(is_within).astype(np.int32)

    def _name_extremes(self, rows: RowNumbers) -> list[str]:
        """Name the rows that are likeliest to have stopped a step."""
        if not len(rows):
            return []
        seconds, tokens = self.run.pool.seconds[rows], self.run.pool.tokens[rows]
        extremes = {
            "longest audio": seconds.argmax(),
            "longest transcript": tokens.argmax(),
            "shortest audio": seconds.argmin(),
            "shortest transcript": tokens.argmin(),
        }
        titles: dict[int, list[str]] = {}
        for title, index in extremes.items():
            titles.setdefault(int(index), []).append(title)
        origins = self.run.supply.find_origins(rows[list(titles)])
        return [
            escape_control_codes(
                f"  {origin.source}:{origin.line} ({origin.id}) has {seconds[index]:g} s and "
                f"{counted(int(tokens[index]), 'token')}: the {', '.join(titles[index])}"
            )
            for index, origin in zip(titles, origins, strict=True)
        ]


def _describe_items(title: str, items: list[Item]) -> str:
    seconds = max(item.seconds for item in items)
    tokens = counted(max(len(item.tokens) for item in items), "token")
    rows = counted(len(items), "row")
    return f"The batch was {title}, with {rows} of up to {seconds:g} s and {tokens}."
