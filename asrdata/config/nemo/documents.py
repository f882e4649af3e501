"""YAML files and `.nemo` archives, read without NeMo and without unpickling."""

import os
import posixpath
import re
import tarfile
from collections.abc import Iterator, Mapping
from typing import Any

import yaml

from asrdata.config.nemo.expansion import Size, SizeChecker, check_size, check_yaml_events
from asrdata.errors import UsageError
from asrdata.limits import LIMITS, check_limit
from asrdata.runtime import storage
from asrdata.runtime.storage import PathLike
from asrdata.runtime.textfiles import read_document

KeyPath = tuple[Any, ...]  # the keys and list indexes that lead from a document's root to a value

_INTERPOLATION = re.compile(r"\$\{([^${}]*)\}")
_MAX_CHAIN = LIMITS["the length of a chain of references"].largest
# PyYAML's wheels come with libyaml, which parses many times faster. Other builds may lack it.
_FastLoader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


class _Loader(yaml.SafeLoader):
    """Reads `1e-05` as a number, as OmegaConf does and plain PyYAML does not."""


_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"[-+]?\d+(\.\d*)?[eE][-+]?\d+$"), list("-+0123456789")
)


def parse_yaml(text: bytes | str, name: PathLike) -> Any:
    """Parse a YAML text, which is measured before anything is built from it."""
    try:
        _check_structure(text, str(name))
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f":{error.problem_mark.line + 1}" if error.problem_mark else ""
        raise UsageError(f"{name}{line}: not valid YAML: {error.problem}.") from error
    except OverflowError as error:
        raise UsageError(f"{name}: a number is too large for a float.") from error
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        raise UsageError(f"{name}: not a YAML file in UTF-8 or UTF-16.") from error


def _check_structure(text: bytes | str, name: str) -> None:
    try:
        check_yaml_events(yaml.parse(text, _FastLoader), name)
    except yaml.YAMLError:
        # libyaml refuses some texts that NeMo reads, such as JSON's escapes for emoji.
        check_yaml_events(yaml.parse(text, _Loader), name)


def is_archive(path: PathLike) -> bool:
    """Tell whether a file is a tar, as a `.nemo` archive is. It may be compressed."""
    try:
        with storage.open_file(path) as stream:
            return tarfile.is_tarfile(stream)
    except EOFError as error:
        raise UsageError(f"{path}: the archive is damaged ({error}).") from error
    except OSError as error:
        raise UsageError(f"Cannot open {path}: {error.strerror}.") from error


def read_archive_member(
    archive: PathLike, name: str, limit: str = "the size of a file in an archive"
) -> bytes:
    """Read a file in a `.nemo` archive. It may have at most `LIMITS[limit]` bytes."""
    try:
        with storage.open_file(archive) as stream, tarfile.open(fileobj=stream) as tar:
            for member in tar:
                if posixpath.basename(member.name) == name and (file := tar.extractfile(member)):
                    check_limit(limit, member.size, f"{archive}: the size in bytes of {name}")
                    return file.read()
    except (tarfile.TarError, EOFError, OSError) as error:
        raise UsageError(f"{archive}: the archive is damaged ({error}).") from error
    raise UsageError(f"{archive} holds no {name}. Is it a .nemo archive?")


def load_document(path: PathLike) -> Any:
    """Load a YAML file, or the `model_config.yaml` of an archive."""
    limit = "the size of a config"
    if is_archive(path):
        return parse_yaml(read_archive_member(path, "model_config.yaml", limit), path)
    return parse_yaml(read_document(path, limit), path)


class Section(Mapping[str, Any]):
    """A mapping in a config whose `${...}` references are resolved when a value is asked for.

    Training configs are full of `???` and of resolvers that exist only inside NeMo, so we never
    touch a value that we do not need. A `???` reads as None.
    """

    def __init__(
        self,
        root: Any,
        path: KeyPath = (),
        origin: str = "config",
        resolver: "_Resolver | None" = None,
    ) -> None:
        self._path, self.origin = path, origin
        self._resolver = resolver or _Resolver(root, origin)
        self._content: dict[str, Any] = self._resolver.locate(path)[1]

    def __iter__(self) -> Iterator[str]:
        return iter(self._content)

    def __len__(self) -> int:
        return len(self._content)

    def __contains__(self, key: object) -> bool:
        return key in self._content

    def __getitem__(self, key: str) -> Any:
        return self._resolver.resolve((*self._path, key), self._content[key])

    @property
    def place(self) -> str:
        """The file and the key, for messages."""
        return self._resolver.describe(self._path)


class _Resolver:
    """Follows the references of one document, each once however often it is named."""

    def __init__(self, root: Any, origin: str) -> None:
        self._root, self._origin = root, origin
        self._resolved: dict[KeyPath, Any] = {}
        self._lists = SizeChecker(list)  # A mapping costs nothing until it is looked into.
        self._characters = 0  # that references have put into strings

    def describe(self, path: KeyPath) -> str:
        return f"{self._origin}: {_dotted(path)}" if path else self._origin

    def locate(self, keys: KeyPath) -> tuple[KeyPath, Any]:
        """Return the path with its list indexes as integers, and what is written there."""
        path, node = [], self._root
        for key in keys:
            path.append(int(key) if isinstance(node, list) else key)
            node = node[path[-1]]
        return tuple(path), node

    def resolve(self, path: KeyPath, written: Any, trail: tuple[KeyPath, ...] = ()) -> Any:
        """Return the value of what is `written` at `path`. The paths in `trail` wait for it."""
        has_references = isinstance(written, str) and "${" in written
        if not has_references and not isinstance(written, dict | list):
            return None if isinstance(written, str) and written == "???" else written
        if path in trail:
            raise UsageError(f"{self.describe(path)} refers to itself.")
        if len(trail) >= _MAX_CHAIN:
            subject = f"{self.describe(trail[0])}: the length of a chain of references and lists"
            check_limit("the length of a chain of references", len(trail) + 1, subject)
        if path not in self._resolved:
            self._resolved[path] = self._evaluate(path, written, (*trail, path))
        return self._resolved[path]

    def _evaluate(self, path: KeyPath, written: Any, trail: tuple[KeyPath, ...]) -> Any:
        if isinstance(written, dict):
            return Section(self._root, path, self._origin, self)
        if isinstance(written, list):
            items = [self.resolve((*path, at), item, trail) for at, item in enumerate(written)]
            self._lists.check(items, self.describe(path))
            return items
        if whole := _INTERPOLATION.fullmatch(written):
            return self._follow(whole[1], path, trail)

        def insert(reference: re.Match[str]) -> str:
            text = str(self._follow(reference[1], path, trail))
            self._characters += len(text)
            check_size(Size(characters=self._characters), self.describe(path))
            return text

        text = _INTERPOLATION.sub(insert, written)
        return None if text == "???" else text

    def _follow(self, reference: str, path: KeyPath, trail: tuple[KeyPath, ...]) -> Any:
        if variable := re.fullmatch(r"oc\.env:(\w+)(?:,(.*))?", reference.strip()):
            value = os.environ.get(variable[1], variable[2])
            if value is not None:
                return value.strip()
        keys = reference.strip().lstrip(".")
        levels_up = len(reference.strip()) - len(keys)
        start = path[:-levels_up] if levels_up else ()
        try:
            target, written = self.locate((*start, *re.findall(r"[^.\[\]]+", keys)))
        except (LookupError, TypeError, ValueError):
            raise UsageError(
                f"{self._origin}: cannot resolve ${{{reference}}} in {_dotted(path)}. "
                "Write the value there."
            ) from None
        return self.resolve(target, written, trail)


def to_plain_values(value: Any) -> Any:
    """Copy a resolved value into ordinary dicts and lists, unless those would be too large."""
    place = value.place if isinstance(value, Section) else "A value in the config"
    SizeChecker(list, Mapping).check(value, place)
    return _copy(value)


def _copy(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _copy(item) for key, item in value.items()}
    return [_copy(item) for item in value] if isinstance(value, list) else value


def _dotted(path: KeyPath) -> str:
    return ".".join(map(str, path))
