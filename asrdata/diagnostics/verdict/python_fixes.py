"""Fixes and advice for a run that is described by objects, which no command can name."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from asrdata.data.cut_ids import CutIds
from asrdata.diagnostics.verdict.cause import Cause
from asrdata.diagnostics.verdict.fixes import Change, FixWriter, Removal
from asrdata.sampling.argument_names import Library, replace_options
from asrdata.sampling.settings import SamplerConfig

_LHOTSE_ARGUMENTS = {
    **{name: name for name in ("drop_last", "buffer_size", "quadratic_duration")},
    "batch_size": "max_cuts",
    "batch_duration": "max_duration",
}
_MOST_IDS = 200  # in one line of code
# Lhotse makes such ids anew on each pass, or for each time that it repeats a cut.
_CHANGING_ID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|_(dup|repeat|it)\d+(_|$)")
_WHERE_TO_FILTER = "Filter the CutSet that the sampler gets, right before the sampler is made."


@dataclass(frozen=True)
class PythonFixes(FixWriter):
    live_library: Library | None  # if the run is that of a live sampler or loader
    config: SamplerConfig
    sampler_options: Mapping[str, Any]
    cut_ids: CutIds

    def write_change(self, *changes: Change) -> str | None:
        values = dict(changes)
        if values.keys() & {"steps", "shard_seed"}:
            return None
        if self.live_library == "lhotse":
            if "max_duration" in values:
                return f"cuts = cuts.filter(lambda cut: cut.duration <= {values['max_duration']!r})"
            if values.keys() - _LHOTSE_ARGUMENTS.keys():
                return None
            values = {_LHOTSE_ARGUMENTS[name]: value for name, value in changes}
        elif not self.live_library and values.keys().isdisjoint(("max_duration", "max_tokens")):
            values = {"sampler": {**self.sampler_options, **values}}
        return ", ".join(f"{name}={value!r}" for name, value in values.items())

    def explain_change(self, change: Change) -> str:
        if self.live_library:
            return self.advise_on_changes([change])
        return "The argument changes only what asrdata describes, so set the same in your trainer."

    def advise_on_changes(self, changes: Sequence[Change]) -> str:
        if self.live_library == "lhotse" and "max_duration" in dict(changes):
            return _WHERE_TO_FILTER
        if self.live_library and (arguments := self.write_change(*changes)):
            return f"Give the sampler {arguments}."
        return super().advise_on_changes(changes)

    def write_repair(self, drop: Sequence[str] = (), limit: Change | None = None) -> str | None:
        return None

    def write_removal(self, places: Collection[tuple[str, int | None]]) -> Removal | None:
        found = [self.cut_ids.find(*place) for place in places]
        ids = {each for each in found if each is not None}
        if None in found or not 0 < len(ids) <= _MOST_IDS or any(map(_CHANGING_ID.search, ids)):
            return None
        listing = ", ".join(map(repr, sorted(ids)))
        return Removal(
            code=f"cuts = cuts.filter(lambda cut: cut.id not in {{{listing}}})",
            rows=self.cut_ids.count(ids),
            explanation=_WHERE_TO_FILTER,
        )

    def write_tuning(self, num_buckets: int, reading: Sequence[Change]) -> str | None:
        if not self.live_library:
            return None
        call = f'asrdata.tune(loader, sampler={{"num_buckets": {num_buckets}}})'
        return f"print({call}.lhotse_snippet)"

    def reword(self, advice: str) -> str:
        return replace_options(advice, self.live_library, self.config)

    def adapt_cause(self, cause: Cause) -> Cause:
        blamed = (replace(row, id=self.cut_ids.find(row.source, row.line)) for row in cause.blamed)
        return replace(cause, blamed=tuple(blamed), advice=self.reword(cause.advice))
