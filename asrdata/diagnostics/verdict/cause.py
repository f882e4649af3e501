"""One thing that is wrong with a run, and what to do about it."""

from dataclasses import asdict, dataclass
from typing import Any, Literal

from asrdata.data.ledger import format_place
from asrdata.reprs import ShortRepr

BLAMED_ROWS = 5  # how many rows a cause names


@dataclass(frozen=True)
class Blame:
    """A row that is to blame, or a whole file if there is no line."""

    source: str
    line: int | None
    message: str
    id: str | None = None  # of a cut that came as an object

    @property
    def place(self) -> str:
        return format_place(self.source, self.line, self.id)

    def __str__(self) -> str:
        return f"{self.place}: {self.message}"

    def to_dict(self) -> dict[str, Any]:
        return {key: value for key, value in asdict(self).items() if key != "id" or value}


@dataclass(frozen=True, repr=False, kw_only=True)
class Cause(ShortRepr):
    code: str  # a kind of problem, the code of a warning, or a name of the verdict's own
    title: str
    severity: Literal["error", "warning"] = "warning"
    blocks: bool = False  # whether it bars "Ready to train", as every error does
    evidence: str = ""
    rows: int = 0  # how many are to blame
    blamed: tuple[Blame, ...] = ()  # the first of those
    advice: str = ""
    fix: str | None = None  # an option, an override, a command or a line of Python
    effect: str | None = None  # what the fix was measured to do

    def __post_init__(self) -> None:
        if self.severity == "error":
            object.__setattr__(self, "blocks", True)

    def __str__(self) -> str:
        fix = self.fix and f"Fix: {self.fix}"
        # Where no row is to blame, only the messages say what is wrong.
        messages = [] if self.rows else [blame.message for blame in self.blamed]
        return " ".join(filter(None, (self.title, *messages, self.evidence, self.advice, fix)))

    def to_dict(self) -> dict[str, Any]:
        return {**asdict(self), "blamed": tuple(row.to_dict() for row in self.blamed)}
