"""Writing tables."""

import contextlib
import re
import sys
import zlib
from typing import IO, Any

from numpy.typing import ArrayLike

from asrdata.errors import AsrDataError, UsageError
from asrdata.kaldi.commands import open_command_input
from asrdata.kaldi.compression import check_method
from asrdata.kaldi.matrices import encode_array
from asrdata.kaldi.specifiers import parse_specifier
from asrdata.kaldi.waves import Wave, encode_wave
from asrdata.runtime.outputs import Outputs, atomic_outputs
from asrdata.runtime.storage import PathLike

_NOT_IN_KEYS = re.compile(r"[\0-\x20\x7f]")
_NOT_IN_LINES = re.compile(r"[\n\r\ud800-\udfff]")


def make_key(name: str) -> str:
    """Make a key of a name. One with spaces or control codes gets a checksum, to stay unique."""
    if name and not _NOT_IN_KEYS.search(name):
        return name
    return f"{_NOT_IN_KEYS.sub('_', name)}-{zlib.crc32(name.encode(errors='replace')):08x}"


def check_archive_path(path: str) -> None:
    """Refuse the path of an archive that a line of an scp file could not hold."""
    if _NOT_IN_LINES.search(path):
        raise UsageError(
            f"An scp file cannot point into {path!r}, since that name has a line break or is not "
            "UTF-8. Rename it, or write elsewhere."
        )


class Writer:
    """Writes a Kaldi table, by ``writer[key] = value`` inside a `with` block.

    A value is a matrix, a vector or a `Wave`. The files appear whole at the end of the block.

    Parameters
    ----------
    specifier : str or path
        ``ark:FILE``, ``ark,t:FILE`` for text, or ``ark,scp:ARK,SCP``.
    compression : int, optional
        Kaldi's method of lossy compression for matrices, from 1 to 7.
    allow_pipes : bool, default False
        Whether a shell command in the specifier may run.

    Examples
    --------
    >>> with asrdata.kaldi.Writer("ark,scp:ones.ark,ones.scp") as writer:
    ...     writer["utt1"] = np.ones((100, 80), np.float32)
    """

    def __init__(
        self, specifier: PathLike, *, compression: int | None = None, allow_pipes: bool = False
    ) -> None:
        check_method(compression)
        target = self._target = parse_specifier(specifier)
        if target.ark is None:
            raise UsageError(f"{specifier} names no archive. Write ark:FILE or ark,scp:ARK,SCP.")
        if target.scp and (target.ark == "-" or target.ark.startswith("|")):
            raise UsageError("An scp can point only into a file. Give the archive a file's name.")
        if target.scp:
            check_archive_path(target.ark)
        if target.is_text and compression:
            raise UsageError("A text archive cannot be compressed. Leave out the t or compression.")
        self._compression, self._allow_pipes = compression, allow_pipes
        self._opened = contextlib.ExitStack()
        self._streams: list[IO[bytes]] = []
        self._keys: set[str] = set()
        self._offset = 0

    def __enter__(self) -> "Writer":
        with contextlib.ExitStack() as opened:
            outputs = opened.enter_context(atomic_outputs())
            targets = filter(None, (self._target.ark, self._target.scp))
            self._streams = [self._open_stream(target, outputs, opened) for target in targets]
            self._opened = opened.pop_all()
        self._keys, self._offset = set(), 0
        return self

    def __exit__(self, *failure: Any) -> None:
        self._streams = []
        self._opened.__exit__(*failure)

    def __setitem__(self, key: str, value: ArrayLike | Wave) -> None:
        if not self._streams:
            raise UsageError("Write inside a `with Writer(...) as writer` block.")
        if not isinstance(key, str) or not key or _NOT_IN_KEYS.search(key):
            raise AsrDataError(f"{key!r} cannot be a key. Give a string without spaces.")
        if key in self._keys:
            raise AsrDataError(
                f"The key {key!r} has been written already. Give each value its own."
            )
        head, content = f"{key} ".encode(errors="surrogateescape"), self._encode(value)
        archive, *scripts = self._streams
        archive.writelines((head, content))
        for script in scripts:
            script.write(head + f"{self._target.ark}:{self._offset + len(head)}\n".encode())
        self._keys.add(key)
        self._offset += len(head) + len(content)

    def _encode(self, value: ArrayLike | Wave) -> bytes:
        if not isinstance(value, Wave):
            return encode_array(
                value, binary=not self._target.is_text, compression=self._compression
            )
        if self._target.is_text:
            raise UsageError("Audio has no text form. Leave out the t.")
        return encode_wave(value)

    def _open_stream(
        self, target: str, outputs: Outputs, opened: contextlib.ExitStack
    ) -> IO[bytes]:
        if target == "-":
            opened.callback(sys.stdout.buffer.flush)
            return sys.stdout.buffer
        if target.startswith("|"):
            return opened.enter_context(open_command_input(target[1:].strip(), self._allow_pipes))
        outputs.claim_file(target)
        return opened.enter_context(outputs.stage(target).open("wb"))
