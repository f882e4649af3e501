"""Checking a corpus in the very reading that makes its table."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from asrdata.data.sources import Corpus
from asrdata.data.table.columns import Columns
from asrdata.data.table.scanning import Scanner
from asrdata.data.table.shared_reading import SharedReading
from asrdata.data.utterance import Source
from asrdata.diagnostics.check.corpus_checks import check_corpus
from asrdata.diagnostics.check.plan import CheckPlan
from asrdata.diagnostics.check.result import CheckResult
from asrdata.runtime.parallel import Jobs


@dataclass
class CheckDuringScan:
    """Give `scan` to `read_table`, and afterwards ask for the result. The plan opens no audio."""

    corpus: Corpus
    plan: CheckPlan
    jobs: Jobs
    _result: CheckResult | None = field(default=None, init=False)

    def scan(self, scanner: Scanner, sources: Sequence[Source]) -> Columns:
        reading = SharedReading(scanner, sources)
        self._result = check_corpus(self.corpus, self.plan, self.jobs, read=reading.read_records)
        return reading.finish()

    def finish(self) -> CheckResult:
        """Give the result. If the table needed no scan, as from the cache, the check runs now."""
        return self._result or check_corpus(self.corpus, self.plan, self.jobs)
