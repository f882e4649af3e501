"""Audio at several sample rates, which a trainer may take to be at one."""

from asrdata.diagnostics.check.result import CheckResult
from asrdata.diagnostics.verdict.cause import Cause
from asrdata.errors import counted


def find_mixed_rates_cause(check: CheckResult) -> Cause | None:
    """Find the rows at another rate than most, unless the check has named them."""
    rates = sorted(check.sample_rates, key=lambda each: each[1], reverse=True)
    if len(rates) < 2 or any(group.kind == "rate_mismatch" for group in check.groups):
        return None
    listing = ", ".join(f"{counted(rows, 'row')} at {rate} Hz" for rate, rows in rates)
    return Cause(
        code="mixed_sample_rates",
        title="The audio has several sample rates.",
        evidence=f"The usable audio has {listing}.",
        advice="Make sure that your loader resamples each row. With "
        f"--sample-rate {rates[0][0]}, asrdata names the rows that have another rate.",
    )
