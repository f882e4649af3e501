"""Fixes for a run whose one source is a `datasets.Dataset`."""

from collections.abc import Collection

from asrdata.diagnostics.verdict.python_fixes import PythonFixes

_MOST_NUMBERS = 500  # in one line of code


class DatasetFixes(PythonFixes):
    def write_selection(self, places: Collection[tuple[str, int | None]]) -> str | None:
        numbers = sorted(line - 1 for _, line in places if line is not None)
        if not 0 < len(numbers) <= _MOST_NUMBERS:
            return None
        listing = ", ".join(map(str, numbers))
        return f"kept = dataset.select([n for n in range(len(dataset)) if n not in {{{listing}}}])"
