"""YAML files and `.nemo` archives, read without NeMo and without unpickling."""

import os
import posixpath
import re
import tarfile
from collections.abc import Iterator, Mapping
from typing import Any

import yaml

from asrdata.errors import UsageError
from asrdata.files import PathLike

_INTERPOLATION = re.compile(r"\$\{([^${}]*)\}")
_MAX_HOPS = 50
_MAX_BYTES = 16 << 20


class _Loader(yaml.SafeLoader):
    """Reads `1e-05` as a number, as OmegaConf does and plain PyYAML does not."""


_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"[-+]?\d+(\.\d*)?[eE][-+]?\d+$"), list("-+0123456789")
)


def parse_yaml(text: bytes | str, name: PathLike) -> Any:
    try:
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f":{error.problem_mark.line + 1}" if error.problem_mark else ""
        raise UsageError(f"{name}{line}: not valid YAML: {error.problem}.") from error
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        raise UsageError(f"{name}: not a YAML file in UTF-8 or UTF-16.") from error


def archive_member(archive: PathLike, name: str) -> bytes:
    """The content of a file in a `.nemo` archive."""
    try:
        with tarfile.open(archive) as tar:
            for member in tar:
                if posixpath.basename(member.name) == name and (file := tar.extractfile(member)):
                    return file.read()
    except (tarfile.TarError, EOFError, OSError) as error:
        raise UsageError(f"{archive}: the archive is damaged ({error}).") from error
    raise UsageError(f"{archive} holds no {name}. Is it a .nemo archive?")


def load_document(path: PathLike) -> Any:
    """A YAML file, or the `model_config.yaml` of an archive."""
    try:
        if tarfile.is_tarfile(path):
            return parse_yaml(archive_member(path, "model_config.yaml"), path)
        with open(path, "rb") as file:
            return parse_yaml(file.read(_MAX_BYTES), path)
    except EOFError as error:
        raise UsageError(f"{path}: the archive is damaged ({error}).") from error
    except OSError as error:
        raise UsageError(f"Cannot open {path}: {error.strerror}.") from error


class Section(Mapping[str, Any]):
    """A mapping in a config whose `${...}` references are resolved when a value is asked for.

    Training configs are full of `???` and of resolvers that exist only inside NeMo, so we never
    touch a value that we do not need. A `???` reads as None.
    """

    def __init__(self, root: Any, path: tuple[Any, ...] = (), origin: str = "config") -> None:
        self._root, self._path, self.origin = root, path, origin

    def __iter__(self) -> Iterator[str]:
        yield from self._at(self._path)

    def __len__(self) -> int:
        return len(self._at(self._path))

    def __contains__(self, key: object) -> bool:
        return key in self._at(self._path)

    def __getitem__(self, key: str) -> Any:
        if key not in self:
            raise KeyError(key)
        return self._resolve((*self._path, key), _MAX_HOPS)

    def _at(self, path: tuple[Any, ...]) -> Any:
        node = self._root
        for key in path:
            node = node[int(key)] if isinstance(node, list) else node[key]
        return node

    def _resolve(self, path: tuple[Any, ...], hops: int) -> Any:
        if hops == 0:
            raise UsageError(f"{self.origin}: {_dotted(path)} refers to itself.")
        value = self._at(path)
        if isinstance(value, dict):
            return Section(self._root, path, self.origin)
        if isinstance(value, list):
            return [self._resolve((*path, index), hops - 1) for index in range(len(value))]
        if not isinstance(value, str):
            return value
        if whole := _INTERPOLATION.fullmatch(value):
            return self._follow(whole[1], path, hops)
        text = _INTERPOLATION.sub(lambda part: str(self._follow(part[1], path, hops)), value)
        return None if text == "???" else text

    def _follow(self, reference: str, path: tuple[Any, ...], hops: int) -> Any:
        if variable := re.fullmatch(r"oc\.env:(\w+)(?:,(.*))?", reference.strip()):
            value = os.environ.get(variable[1], variable[2])
            if value is not None:
                return value.strip()
        keys = reference.strip().lstrip(".")
        levels_up = len(reference.strip()) - len(keys)
        target = (*(path[:-levels_up] if levels_up else ()), *re.findall(r"[^.\[\]]+", keys))
        try:
            self._at(target)
        except (LookupError, TypeError, ValueError):
            raise UsageError(
                f"{self.origin}: cannot resolve ${{{reference}}} in {_dotted(path)}. "
                "Write the value there."
            ) from None
        return self._resolve(target, hops - 1)


def plain(value: Any) -> Any:
    """A resolved value as ordinary dicts and lists."""
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    return [plain(item) for item in value] if isinstance(value, list) else value


def _dotted(path: tuple[Any, ...]) -> str:
    return ".".join(map(str, path))
