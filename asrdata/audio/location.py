"""Where encoded audio lies, and opening it."""

import contextlib
import io
import os
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO, cast

import msgspec
import soundfile

from asrdata.audio.media import MediaSound, recognize_media
from asrdata.errors import RowError
from asrdata.kaldi.commands import capture_output
from asrdata.runtime import storage
from asrdata.runtime.remote.files import RemoteFile

PIPE_PREFIX = "pipe:"


class AudioFile(msgspec.Struct, frozen=True, gc=False):
    """A file, a part of a tar or a Kaldi archive, a cell of a table, or a command's output."""

    path: str
    member: str | None = None
    start_byte: int = 0
    size_bytes: int = 0
    content: bytes | None = None  # if it has been read ahead
    unpack: Callable[[], bytes] | None = None  # gives audio that is no range of the file's bytes

    def __str__(self) -> str:
        if self.member is not None:
            return f"{self.path}/{self.member}"
        return f"{self.path}:{self.start_byte}" if self.start_byte else self.path

    @property
    def is_part(self) -> bool:
        return self.member is not None or self.start_byte > 0

    @property
    def is_command(self) -> bool:
        return self.path.startswith(PIPE_PREFIX)

    @property
    def is_in_memory(self) -> bool:
        """Whether opening it gives bytes that are not read from `path`."""
        return self.content is not None or self.unpack is not None or self.is_command


class _Member(io.RawIOBase):
    """A range of an open file that behaves as a file of its own."""

    def __init__(self, tar: BinaryIO, start: int, size: int) -> None:
        self._tar, self._start, self._size, self._position = tar, start, size, 0

    def close(self) -> None:
        self._tar.close()
        super().close()

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._tar.seek(self._start + self._position)
        data = self._tar.read(max(0, min(len(buffer), self._size - self._position)))
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)

    def readall(self) -> bytes:
        return self.read(max(0, self._size - self._position))

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = max(0, offset + (0, self._position, self._size)[whence])
        return self._position


class _RemoteAudio(_Member):
    """Audio behind a URL. A failure to fetch it is raised, at the latest, when it is closed.

    libsndfile calls `readinto` from C, which drops any exception. An outage would then look like a
    damaged file.
    """

    _failure: BaseException | None = None

    def close(self) -> None:
        super().close()
        failure, self._failure = self._failure, None
        if failure:
            raise failure from None

    def readinto(self, buffer: Any) -> int:
        if self._failure:
            return 0
        try:
            return super().readinto(buffer)
        except OSError as error:
            self._failure = describe_open_failure(self._tar.name, error)
        except BaseException as error:
            self._failure = error
        return 0

    def read(self, size: int = -1) -> bytes:
        content = super().read(size)
        if self._failure:
            raise self._failure
        return content


def open_bytes(file: AudioFile) -> BinaryIO:
    """Open a binary stream over the encoded audio. Use it in a `with` block."""
    if file.content is not None:
        return io.BytesIO(file.content)
    if file.unpack is not None:
        return io.BytesIO(file.unpack())
    if file.is_command:
        return io.BytesIO(_run_command(file.path.removeprefix(PIPE_PREFIX)))
    try:
        # Without a buffer, the stream and a decoder on its descriptor agree on the position.
        stream = storage.open_unbuffered(file.path)
    except OSError as error:
        raise describe_open_failure(file.path, error) from error
    if isinstance(stream, RemoteFile):
        size = file.size_bytes if file.is_part else stream.size
        return cast(BinaryIO, _RemoteAudio(cast(BinaryIO, stream), file.start_byte, size))
    if file.is_part:
        return cast(BinaryIO, _Member(stream, file.start_byte, file.size_bytes))
    return stream


def describe_open_failure(path: str, error: OSError) -> RowError:
    """Make the error for a row whose audio, or whose tar, cannot be opened."""
    if isinstance(error, storage.NotRegularFile):
        return RowError("missing_audio", f"{path} is {error.kind}, not a regular file")
    return RowError("missing_audio", f"cannot open {path}: {error.strerror}")


def read_into_memory(file: AudioFile) -> AudioFile:
    """Read the encoded audio ahead, so that it can be opened again without its file."""
    with open_bytes(file) as stream:
        return msgspec.structs.replace(file, content=stream.read())


@contextlib.contextmanager
def open_sound(file: AudioFile) -> Iterator[soundfile.SoundFile]:
    """Open a decoder for the audio. The format is told from the content, never from the name."""
    with open_bytes(file) as stream, open_decoder(file, stream) as sound:
        yield sound


def open_decoder(file: AudioFile, stream: BinaryIO) -> soundfile.SoundFile:
    """Start decoding a stream from `open_bytes`. Closing the decoder leaves the stream open."""
    stream.seek(0)
    try:
        # With a descriptor, libsndfile reads by itself and does not need the GIL. It closes the
        # descriptor when it fails, so it gets one of its own.
        is_on_disk = isinstance(stream, io.FileIO)
        return soundfile.SoundFile(os.dup(stream.fileno()) if is_on_disk else stream)
    except soundfile.LibsndfileError as error:
        if media_format := recognize_media(stream):
            return MediaSound(str(file), stream, media_format)
        raise _describe_decoder_failure(file, stream, error) from error


def _describe_decoder_failure(
    file: AudioFile, stream: Any, error: soundfile.LibsndfileError
) -> RowError:
    stream.seek(0)
    head = stream.read(1024)
    if not head:
        return RowError("empty_audio", f"{file} is empty (0 bytes)")
    cause = error.error_string.rstrip(".")
    if _is_shortened(head):
        cause = "it is shorten-compressed SPHERE, which only sph2pipe reads"
    return RowError("undecodable_audio", f"cannot decode {file}: {cause}")


def is_shortened_sphere(path: str) -> bool:
    """Tell whether a file is SPHERE with shorten compression, which libsndfile cannot decode."""
    with open_bytes(AudioFile(path)) as stream:
        return _is_shortened(stream.read(1024))


def _is_shortened(head: bytes) -> bool:
    return head.startswith(b"NIST") and b"shorten" in head


def _run_command(command: str) -> bytes:
    """Return the audio that a command prints. The row's reader has checked that it may run."""
    output = capture_output(command)
    if output.succeeded and output.stdout:
        return output.stdout
    outcome = "printed no audio" if output.succeeded else f"exited with {output.status}"
    said = output.stderr.decode(errors="replace").strip()[-200:]
    raise RowError("failed_command", f"{command!r} {outcome}" + (f": {said}" if said else ""))
