"""A config's `${...}` references, resolved one at a time and within the limits.

OmegaConf's grammar parses and evaluates them. Its containers are not used, because they resolve a
value again each time that it is named, so that ten lines can keep them busy for hours.
"""

import functools
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from asrdata.config.nemo.expansion import Size, SizeChecker, check_size
from asrdata.config.nemo.resolvers import RESOLVERS
from asrdata.errors import UsageError
from asrdata.limits import LIMITS, check_limit

KeyPath = tuple[Any, ...]  # the keys and list indexes that lead from a document's root to a value

_MAX_CHAIN = LIMITS["the length of a chain of references"].largest


class Section(Mapping[str, Any]):
    """A mapping in a config, whose references are resolved when a value is asked for.

    Training configs are full of `???` and of variables that only the job has, so we never touch a
    value that we do not need. A `???`, and whatever is built from one, reads as None.
    """

    def __init__(
        self,
        root: Any,
        path: KeyPath = (),
        origin: str = "config",
        resolver: "_Resolver | None" = None,
    ) -> None:
        self.path = path
        self.origin = origin
        self._resolver = resolver or _Resolver(root, origin)
        self.written: dict[str, Any] = self._resolver.find_written(path)

    def __iter__(self) -> Iterator[str]:
        return iter(self.written)

    def __len__(self) -> int:
        return len(self.written)

    def __contains__(self, key: object) -> bool:
        return key in self.written

    def __getitem__(self, key: str) -> Any:
        value = self._resolver.resolve((*self.path, key), self.written[key])
        return None if isinstance(value, _Missing) else value

    @property
    def place(self) -> str:
        """The file and the key, for messages."""
        return self._resolver.describe(self.path)

    def list_missing(self, *keys: str) -> list[str]:
        """Name each `???` that the values under these keys wait for, as an override names it.

        Without keys, this looks at the whole section.
        """
        chosen = [key for key in keys or self.written if key in self.written]
        found = (
            name
            for key in chosen
            for name in self._resolver.find_missing((*self.path, key), self.written[key])
        )
        return list(dict.fromkeys(found))


@dataclass
class _Missing(Exception):
    """The value of a `???`. It is raised to end the evaluation of whatever refers to it."""

    path: KeyPath


class _Resolver:
    """Follows the references of one document, each once however often it is named."""

    def __init__(self, root: Any, origin: str) -> None:
        self._root = root
        self._origin = origin
        self._resolved: dict[KeyPath, Any] = {}
        self._lists = SizeChecker(list)  # A mapping costs nothing until it is looked into.
        self._characters = 0  # that references have copied

    def describe(self, path: KeyPath) -> str:
        return f"{self._origin}: {_join_keys(path)}" if path else self._origin

    def find_written(self, path: KeyPath) -> Any:
        return functools.reduce(lambda node, key: node[key], path, self._root)

    def find_missing(self, path: KeyPath, written: Any) -> Iterator[str]:
        if isinstance(written, dict | list):
            children = written.items() if isinstance(written, dict) else enumerate(written)
            for key, child in children:
                yield from self.find_missing((*path, key), child)
            return
        try:
            value = self.resolve(path, written)
        except UsageError:
            return  # Whoever needs the value is told what is wrong with it.
        if isinstance(value, _Missing):
            yield _join_keys(value.path)

    def resolve(self, path: KeyPath, written: Any, trail: tuple[KeyPath, ...] = ()) -> Any:
        """Return the value of what is `written` at `path`. The paths in `trail` wait for it."""
        if not _has_references(written) and not isinstance(written, dict | list):
            return _Missing(path) if isinstance(written, str) and written == "???" else written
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
            items = [None if isinstance(item, _Missing) else item for item in items]
            self._lists.check(items, self.describe(path))
            return items
        from omegaconf.errors import OmegaConfBaseException

        try:
            return self._interpret(written, trail)
        except _Missing as missing:
            return missing
        except RecursionError:
            raise UsageError(f"{self.describe(path)}: references nest too deeply.") from None
        except (OmegaConfBaseException, LookupError, TypeError, ValueError) as error:
            cause = str(error.args[0] if error.args else error).rstrip(".")
            raise UsageError(
                f"{self._origin}: cannot resolve {written} in {_join_keys(path)}: {cause}. "
                f"Give the value as an override: {_join_keys(path)}=..."
            ) from None

    def _interpret(self, text: str, trail: tuple[KeyPath, ...], *grammar: str) -> Any:
        """Evaluate a text in OmegaConf's grammar, as the value of the last path of `trail`."""
        from omegaconf.grammar_parser import parse
        from omegaconf.grammar_visitor import GrammarVisitor

        subject = f"{self.describe(trail[-1])}: the length of the text"
        check_limit("the length of a text with references", len(text), subject)
        visitor = GrammarVisitor(
            node_interpolation_callback=lambda key, _memo: self._follow(key, trail),
            resolver_interpolation_callback=lambda name, args, args_str: self._call(
                name, args, trail
            ),
            memo=None,
        )
        return visitor.visit(parse(text, *grammar))

    def _call(self, name: str, arguments: tuple[Any, ...], trail: tuple[KeyPath, ...]) -> Any:
        """Call a resolver. Those that look at the rest of the config are here."""
        if name == "oc.decode":
            (text,) = arguments
            return text and self._interpret(text, trail, "singleElement", "VALUE_MODE")
        if name == "oc.select":
            try:
                return self._follow(arguments[0], trail)
            except (LookupError, _Missing):
                return arguments[1] if len(arguments) > 1 else None
        if name == "oc.deprecated":
            return self._follow(arguments[0], trail)
        if name == "oc.dict.keys":
            return list(self._follow(arguments[0], trail))
        if name == "oc.dict.values":
            keys = self._follow(arguments[0], trail)
            return [self._follow(f"{arguments[0]}.{key}", trail) for key in keys]
        if name not in RESOLVERS:
            raise LookupError(f"only the training job has the resolver {name}")
        return RESOLVERS[name](*arguments)

    def _follow(self, reference: str, trail: tuple[KeyPath, ...]) -> Any:
        keys = reference.lstrip(".")
        levels_up = len(reference) - len(keys)
        start = trail[-1][:-levels_up] if levels_up else ()
        try:
            path, written = self._locate((*start, *re.findall(r"[^.\[\]]+", keys)), trail)
        except (LookupError, TypeError, ValueError):
            raise LookupError(f"there is no {keys}") from None
        value = self._resolve_needed(path, written, trail)
        size = self._lists.check(value, self.describe(path))
        self._characters += size.characters + size.values
        check_size(Size(characters=self._characters), self.describe(trail[-1]))
        return value

    def _locate(self, keys: KeyPath, trail: tuple[KeyPath, ...]) -> tuple[KeyPath, Any]:
        """Return where the keys lead, through any references on the way, and what is there."""
        path: KeyPath = ()
        node = self._root
        for key in keys:
            if _has_references(node):
                node = self._resolve_needed(path, node, trail)
            if isinstance(node, Section):
                path, node = node.path, node.written
            path = (*path, int(key) if isinstance(node, list) else key)
            node = node[path[-1]]
        return path, node

    def _resolve_needed(self, path: KeyPath, written: Any, trail: tuple[KeyPath, ...]) -> Any:
        value = self.resolve(path, written, trail)
        if isinstance(value, _Missing):
            raise _Missing(value.path)
        return value


def ask_for_overrides(origin: str, missing: Sequence[str]) -> str:
    """Write the message for values that are needed, and are still `???`."""
    additions = " ".join(shlex.quote(f"{key}=...") for key in missing)
    return f"{origin} leaves a value open (???). Add to the command: {additions}"


def get_subsection(section: Mapping[str, Any], key: str) -> Mapping[str, Any]:
    """Return the mapping under a key, or an empty one."""
    value = section.get(key)
    return value if isinstance(value, Mapping) else {}


def to_plain_values(value: Any) -> Any:
    """Copy a resolved value into ordinary dicts and lists, unless those would be too large."""
    place = value.place if isinstance(value, Section) else "A value in the config"
    SizeChecker(list, Mapping).check(value, place)
    return _copy(value)


def _copy(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _copy(item) for key, item in value.items()}
    return [_copy(item) for item in value] if isinstance(value, list) else value


def _has_references(written: Any) -> bool:
    return isinstance(written, str) and "${" in written


def _join_keys(path: KeyPath) -> str:
    return ".".join(map(str, path))
