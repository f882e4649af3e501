"""Where encoded audio lies, and opening it."""

import contextlib
import io
import os
import subprocess
from collections.abc import Iterator
from typing import Any, BinaryIO

import msgspec
import soundfile

from asrdata.errors import RowError

PIPE_PREFIX = "pipe:"


class AudioFile(msgspec.Struct, frozen=True, gc=False):
    """A file, a part of an uncompressed tar or of a Kaldi archive, or the output of a command."""

    path: str
    member: str | None = None
    start_byte: int = 0
    size_bytes: int = 0
    content: bytes | None = None  # if it has been read ahead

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


class _Member(io.RawIOBase):
    """A range of an open file that behaves as a file of its own."""

    def __init__(self, tar: BinaryIO, start: int, size: int) -> None:
        self._tar, self._start, self._size, self._position = tar, start, size, 0

    def readable(self) -> bool:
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


@contextlib.contextmanager
def open_bytes(file: AudioFile) -> Iterator[Any]:
    """A binary stream over the encoded audio."""
    if file.content is not None or file.is_command:
        command = file.path.removeprefix(PIPE_PREFIX)
        yield io.BytesIO(_run(command) if file.content is None else file.content)
        return
    try:
        stream = open(file.path, "rb")  # noqa: SIM115
    except OSError as error:
        raise RowError("missing_audio", f"cannot open {file.path}: {error.strerror}") from error
    with stream:
        yield _Member(stream, file.start_byte, file.size_bytes) if file.is_part else stream


def in_memory(file: AudioFile) -> AudioFile:
    with open_bytes(file) as stream:
        return msgspec.structs.replace(file, content=stream.read())


@contextlib.contextmanager
def open_sound(file: AudioFile) -> Iterator[soundfile.SoundFile]:
    """A decoder for the audio. The format is told from the content, never from the name."""
    with open_bytes(file) as stream:
        # With a descriptor, libsndfile reads by itself and does not need the GIL.
        handle = stream.fileno() if isinstance(stream, io.BufferedReader) else stream
        try:
            # libsndfile closes a descriptor when it fails, so it gets one of its own.
            sound = soundfile.SoundFile(os.dup(handle) if isinstance(handle, int) else handle)
        except soundfile.LibsndfileError as error:
            raise _unreadable(file, stream, error) from error
        with sound:
            yield sound


def _unreadable(file: AudioFile, stream: Any, error: soundfile.LibsndfileError) -> RowError:
    stream.seek(0)
    head = stream.read(1024)
    if not head:
        return RowError("empty_audio", f"{file} is empty (0 bytes)")
    cause = error.error_string.rstrip(".")
    if _is_shortened(head):
        cause = "it is shorten-compressed SPHERE, which only sph2pipe reads"
    return RowError("undecodable_audio", f"cannot decode {file}: {cause}")


def is_shortened_sphere(path: str) -> bool:
    with open_bytes(AudioFile(path)) as stream:
        return _is_shortened(stream.read(1024))


def _is_shortened(head: bytes) -> bool:
    return head.startswith(b"NIST") and b"shorten" in head


def _run(command: str) -> bytes:
    done = subprocess.run(command, shell=True, capture_output=True, stdin=subprocess.DEVNULL)
    if done.returncode != 0:
        said = done.stderr.decode(errors="replace").strip()[-200:]
        raise RowError("undecodable_audio", f"{command!r} exited with {done.returncode}: {said}")
    return done.stdout
