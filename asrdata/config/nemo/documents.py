"""YAML files and `.nemo` archives, read without NeMo and without unpickling."""

import posixpath
import tarfile
from typing import Any

import yaml

from asrdata.config.nemo.expansion import check_yaml_events
from asrdata.errors import UsageError
from asrdata.limits import check_limit
from asrdata.runtime import storage
from asrdata.runtime.storage import PathLike
from asrdata.runtime.textfiles import read_document

# PyYAML's wheels come with libyaml, which parses many times faster. Other builds may lack it.
_FastLoader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


def parse_yaml(text: bytes | str, name: PathLike) -> Any:
    """Parse a YAML text as OmegaConf does. It is measured before anything is built from it."""
    from omegaconf._utils import get_yaml_loader  # `--help` does not wait for this import.

    try:
        _check_structure(text, str(name))
        return yaml.load(text, get_yaml_loader())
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
        check_yaml_events(yaml.parse(text, yaml.SafeLoader), name)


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


def read_config_text(path: PathLike) -> bytes:
    """Read a YAML file, or the `model_config.yaml` of an archive."""
    limit = "the size of a config"
    if is_archive(path):
        return read_archive_member(path, "model_config.yaml", limit)
    return read_document(path, limit)


def load_document(path: PathLike) -> Any:
    """Load a YAML file, or the `model_config.yaml` of an archive."""
    return parse_yaml(read_config_text(path), path)
