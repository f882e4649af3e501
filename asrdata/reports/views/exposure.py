"""What a run draws of each source or group, as a table."""

from typing import TYPE_CHECKING

from asrdata.diagnostics.batches.exposure_warnings import format_passes
from asrdata.diagnostics.batches.grouping import BY_SOURCE, find_common_folder
from asrdata.errors import counted
from asrdata.reports.views.elements import TextTable, format_share

if TYPE_CHECKING:
    from asrdata.diagnostics.batches.exposure import Exposure
    from asrdata.diagnostics.batches.padding import PaddingResult

_MOST_LINES = 100


def shows_exposure(result: "PaddingResult") -> bool:
    """Whether the table says more than the totals do."""
    return len(result.exposure) > 1 or result.exposure_by != BY_SOURCE


def tabulate_exposure(result: "PaddingResult") -> TextTable:
    """List the groups, with those first from which the most hours are drawn."""
    groups = sorted(result.exposure, key=lambda group: (-group.share_of_hours, -group.hours))
    is_by_source = result.exposure_by == BY_SOURCE
    folder = find_common_folder([str(group.name) for group in groups]) if is_by_source else ""
    has_weights = groups[0].weight is not None
    is_extrapolated = result.exposure_scale > 1
    decimals = 2 if min(group.hours for group in groups) < 10 else 1

    def make_line(group: "Exposure") -> tuple[str, ...]:
        is_bound = is_extrapolated and group.unseen > 0
        return (
            "(none)" if group.name is None else group.name.removeprefix(folder),
            f"{group.rows:,}",
            f"{group.hours:,.{decimals}f}",
            *([] if group.weight is None else [format_share(group.weight)]),
            format_share(group.share_of_rows),
            format_share(group.share_of_hours),
            format_passes(group.passes),
            f"≤{max(group.unseen, 0.001):.1%}" if is_bound else format_share(group.unseen),
        )

    headings = (
        f"<{result.exposure_by}",
        *("rows", "hours", *(["weight"] if has_weights else [])),
        *("row share", "hour share", "passes", "unseen"),
    )
    notes = [_describe_scope(result)]
    if folder:
        notes.append(f"The sources are in {folder}.")
    if len(groups) > _MOST_LINES:
        notes.append(f"--json lists {len(groups) - _MOST_LINES:,} more.")
    return TextTable(headings, list(map(make_line, groups[:_MOST_LINES])), " ".join(notes))


def _describe_scope(result: "PaddingResult") -> str:
    length = result.settings.length
    if length and result.exposure_scale > 1:
        return (
            f"Shares and unseen are of what the first {length.scanned_batches:,} of "
            f"{counted(length.batches, 'step')} draw. Passes are extrapolated to the whole run."
        )
    steps = length.scanned_batches if length else sum(map(max, result.steps_by_epoch))
    epochs = counted(result.settings.sampler.epochs, "epoch")
    return f"Shares, passes and unseen are of what {counted(steps, 'step')} draw, in {epochs}."
