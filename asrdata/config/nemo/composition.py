"""A config with its `defaults` and the launch line's overrides, as Hydra composes them.

Hydra's loader is used directly. Its `compose` function keeps state for the whole process, and so
cannot be called inside a training script that Hydra runs.
"""

import os
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.config_repository import ConfigRepository
from hydra._internal.config_search_path_impl import ConfigSearchPathImpl
from hydra._internal.core_plugins.file_config_source import FileConfigSource
from hydra._internal.core_plugins.importlib_resources_config_source import (
    ImportlibResourcesConfigSource,
)
from hydra._internal.core_plugins.structured_config_source import StructuredConfigSource
from hydra.core.config_search_path import ConfigSearchPath
from hydra.core.object_type import ObjectType
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException
from hydra.plugins.config_source import ConfigResult, ConfigSource
from hydra.types import RunMode
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from asrdata.config.nemo.documents import parse_yaml, read_config_text
from asrdata.config.nemo.expansion import SizeChecker
from asrdata.errors import UsageError
from asrdata.limits import check_limit
from asrdata.runtime import storage

# Hydra finds a config by a name that ends in .yaml, and ours may be an archive or a mapping.
_PRIMARY = "the config.yaml"
_HEADER_BYTES = 512  # in which Hydra looks for `# @package`


class Composition(NamedTuple):
    document: dict[str, Any]
    files: tuple[str, ...]  # those that the defaults and the overrides brought in


def compose_config(
    document: dict[str, Any], path: str | None, overrides: Sequence[str]
) -> Composition:
    """Compose a document, whose config groups are the folders beside `path`."""
    origin = path or "config"
    check_limit("the length of all overrides", sum(map(len, overrides)))
    repository = _Repository(document, os.path.dirname(storage.make_absolute(origin)))
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # They are about upgrading Hydra.
            composed = _Loader(repository).load_configuration(
                _PRIMARY, list(overrides), RunMode.RUN
            )
    except RecursionError:
        raise UsageError(f"{origin}: the defaults or an override nest without end.") from None
    except (HydraException, OmegaConfBaseException, ValueError) as error:
        raise UsageError(f"{origin}: {_explain_error(error, origin)}") from error
    result: Any = OmegaConf.to_container(composed)
    result.pop("hydra")
    SizeChecker(dict, list).check(result, origin)
    return Composition(result, tuple(repository.files))


def _explain_error(error: Exception, origin: str) -> str:
    """Put Hydra's message on one line, with its cause and without its search path."""
    message = str(error).partition("Config search path:")[0].partition("See https:")[0]
    if override := getattr(error, "override", None):
        message = f"Hydra cannot parse the override {override!r}: {message}"
    cause = error.__cause__
    if isinstance(cause, OmegaConfBaseException) and "To append" not in message:
        message = f"{message}\n{str(cause).splitlines()[0]}"
    name = os.path.basename(origin)
    lines = message.replace(_PRIMARY, name).replace("the config'", f"{name}'").splitlines()
    return "; ".join(line.strip().rstrip(".") for line in lines if line.strip())


class _Loader(ConfigLoaderImpl):
    """Hydra's loader, on our repository."""

    def __init__(self, repository: "_Repository") -> None:
        self.config_search_path = repository.search_path
        self.repository: Any = repository

    def _parse_overrides_and_create_caching_repo(
        self, config_name: str | None, overrides: list[str]
    ) -> Any:
        parsed = OverridesParser.create().parse_overrides(overrides)
        self._process_config_searchpath(config_name, parsed, self.repository)
        return parsed, self.repository


class _Repository(ConfigRepository):
    """Finds configs for Hydra. It imports no package, and counts and remembers what it loads."""

    def __init__(self, primary: dict[str, Any], folder: str) -> None:
        self.files: list[str] = []
        self._primary = primary
        self._loaded: dict[str, ConfigResult | None] = {}
        self._loads = 0
        self.search_path = ConfigSearchPathImpl()
        self.search_path.append("hydra", "pkg://hydra.conf")
        self.search_path.append("main", folder)
        self.search_path.append("schema", "structured://")
        super().__init__(self.search_path)

    def initialize_sources(self, config_search_path: ConfigSearchPath) -> None:
        self.sources = [
            self._open_source(entry.provider, entry.path) for entry in config_search_path.get_path()
        ]

    def config_exists(self, config_path: str) -> bool:
        is_ours = config_path == _PRIMARY or config_path.startswith("hydra/")
        return is_ours or super().config_exists(config_path)

    def load_config(self, config_path: str) -> ConfigResult | None:
        self._loads += 1
        check_limit("the number of times that defaults name a file", self._loads)
        if config_path not in self._loaded:
            self._loaded[config_path] = self._load_once(config_path)
        return self._loaded[config_path]

    def _load_once(self, config_path: str) -> ConfigResult | None:
        if config_path == _PRIMARY:
            return self._make_result(config_path, self._primary)
        result = super().load_config(config_path)
        if result is None and config_path.startswith("hydra/"):
            # A plugin's, such as NeMo's launcher. Hydra's own settings do not change the job's.
            return self._make_result(config_path, {})
        return result

    def _make_result(self, name: str, document: dict[str, Any]) -> ConfigResult:
        config = OmegaConf.create(document)
        defaults = self._create_defaults_list(name, self._extract_defaults_list(name, config))
        return ConfigResult("main", "", config, {"package": None}, defaults)

    def _open_source(self, provider: str, path: str) -> ConfigSource:
        if provider == "hydra":
            return ImportlibResourcesConfigSource(provider, path)
        if provider == "schema":
            return StructuredConfigSource(provider, path)
        if provider == "main" and storage.is_url(path):
            return _RemoteFolder(provider, path, self.files)
        if "://" in path and not path.startswith("file://"):
            raise UsageError(
                f"hydra.searchpath names {path}, and asrdata imports nothing that a config names. "
                "Give its folder as an override: hydra.searchpath=[FOLDER]"
            )
        return _Folder(provider, path, self.files)


class _Folder(FileConfigSource):
    """A folder of configs, which are read as all of the user's files are: within the limits."""

    def __init__(self, provider: str, path: str, files: list[str]) -> None:
        super().__init__(provider, path)
        self._files = files

    def load_config(self, config_path: str) -> ConfigResult:
        path = os.path.join(self.path, self._normalize_file_name(config_path))
        self._files.append(path)
        text = read_config_text(path)
        config = OmegaConf.create(parse_yaml(text, path) or {})
        header = self._get_header_dict(text[:_HEADER_BYTES].decode(errors="replace"))
        return ConfigResult(self.provider, self.full_path(), config, header)


class _RemoteFolder(_Folder):
    """The folder of a config that is named by its URL."""

    def __init__(self, provider: str, url: str, files: list[str]) -> None:
        super().__init__(provider, "", files)  # Hydra takes no scheme but its own.
        self.path = url

    def available(self) -> bool:
        return True

    def is_group(self, config_path: str) -> bool:
        return storage.is_folder(os.path.join(self.path, config_path))

    def is_config(self, config_path: str) -> bool:
        return storage.is_file(os.path.join(self.path, self._normalize_file_name(config_path)))

    def list(self, config_path: str, results_filter: ObjectType | None) -> Any:
        """List no options: Hydra only shows them in an error, and a web server may have no list."""
        return []
