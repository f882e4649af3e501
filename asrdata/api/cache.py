"""`cache`."""

from dataclasses import dataclass
from typing import Any

from asrdata.api.inputs import emit_warnings
from asrdata.data.cache import find_cache
from asrdata.errors import Notice
from asrdata.results import Result, result_dict
from asrdata.runtime.storage import PathLike


@dataclass(frozen=True, repr=False)
class CacheResult(Result):
    """What the cache of tables holds.

    Attributes
    ----------
    folder : str
        Where the cache is.
    entries : int
        How many tables and copies of rows it holds now.
    size_bytes : int
        How much room they take.
    max_bytes : int
        The size beyond which the least recently used entries are removed.
    freed_bytes : int
        How much `clear` has removed.
    warnings : tuple of Notice
        One for each file that could not be removed.

    Examples
    --------
    >>> asrdata.cache().freed_bytes
    0
    """

    folder: str
    entries: int
    size_bytes: int
    max_bytes: int
    freed_bytes: int
    warnings: tuple[Notice, ...]

    def __str__(self) -> str:
        entries = "1 entry" if self.entries == 1 else f"{self.entries:,} entries"
        sizes = f"{self.size_bytes / 1e6:,.1f} MB of at most {self.max_bytes / 1e9:,g} GB"
        freed = f" Freed {self.freed_bytes / 1e6:,.1f} MB." if self.freed_bytes else ""
        return f"{self.folder} holds {entries}, in {sizes}.{freed}"

    def to_dict(self) -> dict[str, Any]:
        return result_dict(
            self.warnings,
            folder=self.folder,
            entries=self.entries,
            size_bytes=self.size_bytes,
            max_bytes=self.max_bytes,
            freed_bytes=self.freed_bytes,
        )


def cache(*, clear: bool = False, cache_dir: PathLike | None = None) -> CacheResult:
    """Show or empty the cache, which lets the second command on a large corpus start at once.

    Parameters
    ----------
    clear : bool, default False
        Remove the files that asrdata wrote there, and no others.
    cache_dir : path, optional
        The folder. By default it is ``ASRDATA_CACHE_DIR``, or else the user's cache folder.

    Returns
    -------
    CacheResult
        The folder, and what it holds afterwards.

    Examples
    --------
    >>> asrdata.cache(clear=True).entries
    0
    """
    found = find_cache(cache_dir)
    freed_bytes, warnings = 0, []
    for file in found.list_files() if clear else ():
        try:
            file.path.unlink(missing_ok=True)
            freed_bytes += file.size_bytes
        except OSError as error:
            warnings.append(Notice("not_removed", f"Cannot remove {file.path}: {error.strerror}."))
    files = found.list_files()
    emit_warnings(warnings)
    return CacheResult(
        folder=str(found.folder),
        entries=sum(file.is_entry for file in files),
        size_bytes=sum(file.size_bytes for file in files),
        max_bytes=found.max_bytes,
        freed_bytes=freed_bytes,
        warnings=tuple(warnings),
    )
