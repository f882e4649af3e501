"""`prepare`."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from asrdata.api.inputs import announce
from asrdata.api.workers import ExecutorLike, open_workers
from asrdata.config.fields import check_choice
from asrdata.corpora import aishell, an4, folder, librispeech
from asrdata.corpora.parts import Part
from asrdata.corpora.preparing import PartWriter, PreparedPart, is_own_prepared_file
from asrdata.errors import AsrDataError, UsageError
from asrdata.results import Result, frame, result_dict
from asrdata.runtime import storage
from asrdata.runtime.outputs import atomic_outputs
from asrdata.runtime.storage import PathLike

if TYPE_CHECKING:
    import pandas as pd

RECIPES = ("librispeech", "an4", "aishell", "folder")


@dataclass(frozen=True, repr=False)
class PrepareResult(Result):
    """The result of `prepare`.

    Attributes
    ----------
    recipe : str
        The layout that the corpus was read as.
    corpus : str
        The folder of the corpus.
    parts : tuple of PreparedPart
        Each part's `name`, its files `manifest` and `cuts`, its `utterances`, `hours` and
        `speakers`, and what was found `without_text` or `without_audio`.
    warnings : tuple of Notice
        What deserves a look. Each is a string with a `code`.

    Examples
    --------
    >>> result = asrdata.prepare("folder", "recordings", output="prepared")
    >>> hours = result.to_frame()["hours"].sum()
    """

    recipe: str
    corpus: str
    parts: tuple[PreparedPart, ...]
    warnings: tuple[str, ...]

    def __str__(self) -> str:
        parts = (f"{part.name} {part.utterances:,} ({part.hours:.2f} h)" for part in self.parts)
        return f"{self.recipe} utterances: {', '.join(parts)}"

    def to_dict(self) -> dict[str, Any]:
        parts = {part.name: _fields(part) for part in self.parts}
        return result_dict(self.warnings, recipe=self.recipe, corpus=self.corpus, parts=parts)

    def to_frame(self) -> "pd.DataFrame":
        """Return a pandas table with one row for each part."""
        return frame(map(_fields, self.parts))


def prepare(
    recipe: Literal["librispeech", "an4", "aishell", "folder"] | str,
    corpus: PathLike | None = None,
    *,
    output: PathLike,
    parts: Sequence[str] | str = (),
    keep_case: bool = False,
    transcripts: PathLike | None = None,
    mirror: str | None = None,
    skip_bad: bool = False,
    jobs: int | None = None,
    executor: ExecutorLike = None,
    scheduler: str | None = None,
) -> PrepareResult:
    """Turn a corpus into NeMo manifests and Lhotse cuts.

    Each part gets `<part>.json` and `cuts_<part>.jsonl.gz`. The audio stays where it lies.

    Parameters
    ----------
    recipe : {"librispeech", "an4", "aishell", "folder"}
        The layout of the corpus. "folder" is any folder of audio with transcripts.
    corpus : path, optional
        The folder of the unpacked corpus. By default it is downloaded into `<output>/download`.
    output : path
        The folder for the manifests.
    parts : list of str or str, optional
        The parts to prepare, or "all". By default, those that are in `corpus`; a download of
        LibriSpeech defaults to Mini LibriSpeech.
    keep_case : bool, default False
        Do not lower-case the text of LibriSpeech or AN4.
    transcripts : path, optional
        A CSV or TSV table of transcripts, for the "folder" recipe.
    mirror : str, optional
        A URL to download from, in place of the usual one.
    skip_bad : bool, default False
        Go on without audio that cannot be read, and report it.
    jobs : int, optional
        The number of parallel workers, by default one for each core. It never changes the result.
    executor : concurrent.futures.Executor or distributed.Client, optional
        Workers to run on, in place of our own. They are left running.
    scheduler : str, optional
        The address of a Dask scheduler to run on, in place of `executor`.

    Returns
    -------
    PrepareResult
        The files and the counts of each part.

    Examples
    --------
    >>> result = asrdata.prepare("folder", "recordings", output="prepared")
    >>> manifest = result.parts[0].manifest
    """
    check_choice("recipe", recipe, RECIPES)
    if transcripts is not None and recipe != "folder":
        raise UsageError("--transcripts goes with the folder recipe.")
    wanted = parts.replace(",", " ").split() if isinstance(parts, str) else list(parts)
    if storage.is_file(Path(output)):
        raise UsageError(f"Cannot write into {output}: it is a file, not a folder.")
    downloads = Path(output) / "download"
    notes: list[str] = []
    table = None if transcripts is None else Path(transcripts)
    with (
        open_workers(jobs, executor, scheduler) as workers,
        atomic_outputs([table] if table else []) as outputs,
    ):
        # The lock also keeps a second run out of the download.
        outputs.claim_folder(output, is_own_prepared_file)
        if corpus is None:
            wanted, notes = _download(recipe, downloads, wanted, mirror)
        root = downloads if corpus is None else Path(corpus).expanduser()
        if not storage.is_folder(root):
            raise UsageError(f"Cannot open {root}: no such folder. Name the unpacked corpus.")
        wanted = [] if "all" in wanted else wanted
        found = _scan(recipe, root, wanted, keep_case, table, downloads / "wav")
        writer = PartWriter(Path(output), outputs, skip_bad, workers)
        written = tuple(writer.write(part) for part in found if not wanted or part.name in wanted)
        if missing := set(wanted) - {part.name for part in written}:
            raise UsageError(f"{root} has no part {', '.join(sorted(missing))}.")
        notes += [note for part in written for note in part.warnings]
        if not any(part.utterances for part in written):
            raise AsrDataError("\n".join([f"No recording in {root} has a transcript.", *notes]))
        writer.finish()
    announce(notes)
    return PrepareResult(recipe, str(root), written, tuple(notes))


def _download(
    recipe: str, target: Path, parts: list[str], mirror: str | None
) -> tuple[list[str], list[str]]:
    """Returns the parts to prepare, and warnings."""
    if recipe == "folder":
        raise UsageError("Name the folder of audio: CORPUS=... for make, or as an argument.")
    if recipe == "librispeech":
        return librispeech.download(target, parts, mirror), []
    (an4.download if recipe == "an4" else aishell.download)(target, mirror)
    return parts, [f"No checksum is known for {recipe}, so the download was not verified."]


def _scan(
    recipe: str, root: Path, wanted: list[str], keep_case: bool, table: Path | None, scratch: Path
) -> Iterable[Part]:
    if recipe == "librispeech":
        return librispeech.scan(root, wanted, keep_case)
    if recipe == "an4":
        return an4.scan(root, keep_case)
    return aishell.scan(root, scratch) if recipe == "aishell" else [folder.scan(root, table)]


def _fields(part: PreparedPart) -> dict[str, Any]:
    return {key: value for key, value in asdict(part).items() if key != "warnings"}
