"""The result of `oom --search`: each bucket's size, and the settings that apply them."""

import shlex
from typing import TYPE_CHECKING, Any

from asrdata.diagnostics.oom.probes import format_bytes
from asrdata.reports.views.elements import TextTable, View, make_code
from asrdata.sampling.bins import Bins

if TYPE_CHECKING:
    from asrdata.diagnostics.oom.result import OomResult
    from asrdata.diagnostics.oom.search import SearchResult


def tabulate_search(search: "SearchResult", is_estimate: bool) -> TextTable:
    rows = [
        (
            f"{bucket.seconds:g}",
            f"{bucket.tokens:,}",
            str(bucket.batch_size),
            format_bytes(bucket.peak_bytes) if bucket.peak_bytes else "",
        )
        for bucket in search.buckets
    ]
    how = "estimated" if is_estimate else "confirmed"
    note = f"Each was {how} with {search.margin:.0%} to spare, in {search.probes} probes."
    return TextTable(("T", "U", "largest B", "peak"), rows, note)


def render_snippets(result: "OomResult", search: "SearchResult") -> View:
    """Give the sizes in the form that each sampler takes."""
    if not (search.nemo_snippet and search.lhotse_snippet):
        return
    snippets = {"NeMo's train_ds": search.nemo_snippet, "Lhotse": search.lhotse_snippet}
    if result.files:
        profile = result.files[0]
        snippets["NeMo's train_ds"] += (
            "# For the trainer's keys that this loader needs, run asrdata tune with\n"
            f"# --memory-profile {shlex.quote(profile)}"
        )
        snippets["PlannedSampler"] = _make_planned_snippet(result, search, profile)
    for title, snippet in snippets.items():
        yield ""
        yield make_code(snippet, f"For {title}")


def _make_planned_snippet(result: "OomResult", search: "SearchResult", profile: str) -> str:
    reading, token_buckets = result.settings.reading, result.settings.sampler.token_buckets
    arguments: dict[str, Any] = {
        "memory_profile": profile,
        "num_buckets": len(set(Bins(search.bucket_duration_bins).seconds)),
        "token_buckets": token_buckets if token_buckets > 1 else None,
        "tokenizer": None if reading.tokenizer == "chars" else str(reading.tokenizer),
        "min_duration": reading.min_duration,
        "max_duration": reading.max_duration,
    }
    lines = [f"    {name}={value!r},\n" for name, value in arguments.items() if value]
    return f"sampler = asrdata.PlannedSampler(\n    cuts,\n{''.join(lines)})"
