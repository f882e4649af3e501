"""`prepare`."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from asrdata.api.inputs import emit_warnings
from asrdata.api.workers import ExecutorLike, open_workers
from asrdata.config.columns import ColumnsLike, parse_columns
from asrdata.corpora.archives import fetch_and_unpack
from asrdata.corpora.part_writer import PartWriter, PreparedPart, is_our_prepared_file
from asrdata.corpora.recipe import Recipe, ScanRequest, load_recipe
from asrdata.errors import AsrDataError, Notice, UsageError
from asrdata.results import Result, frame, join_warnings, result_dict
from asrdata.runtime import storage
from asrdata.runtime.outputs import atomic_outputs
from asrdata.runtime.storage import PathLike

if TYPE_CHECKING:
    import pandas as pd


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
    warnings: tuple[Notice, ...]

    def __str__(self) -> str:
        parts = (f"{part.name} {part.utterances:,} ({part.hours:.2f} h)" for part in self.parts)
        return f"{self.recipe} utterances: {', '.join(parts)}"

    def to_dict(self) -> dict[str, Any]:
        parts = {part.name: _describe_part(part) for part in self.parts}
        return result_dict(self.warnings, recipe=self.recipe, corpus=self.corpus, parts=parts)

    def to_frame(self) -> "pd.DataFrame":
        """Return a pandas table with one row for each part."""
        return frame(map(_describe_part, self.parts))


def prepare(
    recipe: Literal["librispeech", "an4", "aishell", "musan", "folder"] | str,
    corpus: PathLike | None = None,
    *,
    output: PathLike,
    parts: Sequence[str] | str = (),
    keep_case: bool = False,
    transcripts: PathLike | None = None,
    columns: ColumnsLike | None = None,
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
    recipe : {"librispeech", "an4", "aishell", "musan", "folder"}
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
        A table of transcripts, for the "folder" recipe: CSV, TSV, or another toolkit's list.
    columns : str or dict, optional
        The columns of that table, or of those in `corpus`, by name or by number from 1, such as
        ``"audio=path,text=3"``. A table of a known layout needs none.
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
    chosen = load_recipe(recipe)
    if transcripts is not None and not chosen.takes_transcripts:
        raise UsageError("--transcripts goes with the folder recipe.")
    if columns and not chosen.takes_transcripts:
        raise UsageError("--columns goes with the folder recipe.")
    chosen_columns = parse_columns(columns or {})
    wanted = parts.replace(",", " ").split() if isinstance(parts, str) else list(parts)
    if storage.is_file(output):
        raise UsageError(f"Cannot write into {output}: it is a file, not a folder.")
    downloads = Path(output) / "download"
    root = downloads if corpus is None else Path(corpus).expanduser()
    table = None if transcripts is None else Path(transcripts)
    with (
        open_workers(jobs, executor, scheduler) as workers,
        atomic_outputs([table] if table else []) as outputs,
    ):
        # The lock also keeps a second run out of the download.
        outputs.claim_folder(output, is_our_prepared_file)
        download_warnings: list[Notice] = []
        if corpus is None:
            wanted, download_warnings = _download_corpus(recipe, wanted, downloads, mirror)
        if not storage.is_folder(root):
            raise UsageError(f"Cannot open {root}: no such folder. Name the unpacked corpus.")
        request = ScanRequest(
            corpus=root,
            parts=[] if "all" in wanted else wanted,
            keep_case=keep_case,
            transcripts=table,
            columns=chosen_columns,
            output=Path(output),
            scratch=downloads / "wav",
        )
        writer = PartWriter(Path(output), outputs, skip_bad, workers)
        written = _write_parts(chosen, request, writer)
        warnings = join_warnings(download_warnings, *(part.warnings for part in written))
        if not any(part.utterances for part in written):
            raise AsrDataError("\n".join([f"No recording in {root} has a transcript.", *warnings]))
        writer.finish()
    emit_warnings(warnings)
    return PrepareResult(recipe, str(root), written, warnings)


def _download_corpus(
    recipe: str, parts: list[str], folder: Path, mirror: str | None
) -> tuple[list[str], list[Notice]]:
    """Download and unpack the archives of some parts. Return the parts to prepare, and warnings."""
    choose_download = load_recipe(recipe).choose_download
    if choose_download is None:
        raise UsageError("Name the folder of audio: CORPUS=... for make, or as an argument.")
    download = choose_download(parts)
    for archive in download.archives:
        fetch_and_unpack(archive, folder, mirror)
    warnings = []
    if not all(archive.checksum for archive in download.archives):
        message = f"No checksum is known for {recipe}, so the download was not verified."
        warnings.append(Notice("no_checksum", message))
    return list(download.parts), warnings


def _write_parts(
    recipe: Recipe, request: ScanRequest, writer: PartWriter
) -> tuple[PreparedPart, ...]:
    wanted = set(request.parts)
    found = (part for part in recipe.scan(request) if not wanted or part.name in wanted)
    written = tuple(map(writer.write, found))
    if missing := wanted - {part.name for part in written}:
        raise UsageError(f"{request.corpus} has no part {', '.join(sorted(missing))}.")
    return written


def _describe_part(part: PreparedPart) -> dict[str, Any]:
    return {key: value for key, value in asdict(part).items() if key != "warnings"}
