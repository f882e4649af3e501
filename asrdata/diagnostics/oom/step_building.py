"""Building the step that is probed: the user's own, or one around a model that we load."""

import contextlib
import importlib
import importlib.util
import os
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch

from asrdata.diagnostics.oom.models.training_step import Recognizer
from asrdata.diagnostics.oom.probes import HUGGING_FACE_PREFIX, ProbeSettings
from asrdata.errors import UsageError
from asrdata.runtime import storage

Step = Callable[[Any], Any]


def load_recognizer(settings: ProbeSettings, device: torch.device) -> Recognizer:
    """Load the model that `settings.model` names. It is yet to be moved to `device`."""
    name = str(settings.model)
    if name == "nemo":
        from asrdata.diagnostics.oom.models.nemo import load_nemo_model

        assert settings.nemo is not None
        return load_nemo_model(settings.nemo, device)
    if name.startswith(HUGGING_FACE_PREFIX):
        from asrdata.diagnostics.oom.models.hugging_face import load_hugging_face_model

        return load_hugging_face_model(name.removeprefix(HUGGING_FACE_PREFIX))
    from asrdata.diagnostics.oom.models.reference import build_reference_model

    return build_reference_model(name, settings.bins, settings.vocabulary)


def build_user_step(settings: ProbeSettings, device: torch.device) -> Step:
    """Call the user's factory, and put its step under autocast if that is asked for."""
    factory: Any = settings.step
    if isinstance(factory, str):
        factory = _import_factory(factory)
    step: Step = factory(device)
    if not callable(step):
        raise UsageError(f"The factory must return a function of a batch, not {type(step)}.")
    if not (precision := settings.training.autocast):
        return step  # Even a disabled autocast would keep the weight cache of the step's own.

    def step_under_autocast(batch: Any) -> Any:
        with _autocast_forward_passes(device, getattr(torch, precision)):
            return step(batch)

    return step_under_autocast


@contextlib.contextmanager
def _autocast_forward_passes(device: torch.device, dtype: torch.dtype) -> Iterator[None]:
    """Autocast a whole step as if only its forward passes were under autocast.

    Autocast keeps a cast copy of the weights until it ends, which in training is before backward.
    """
    run_backward = torch.autograd.backward  # `Tensor.backward` looks it up at each call.

    def run_backward_outside(*arguments: Any, **keywords: Any) -> None:
        torch.clear_autocast_cache()
        with torch.autocast(device.type, dtype, enabled=False):
            run_backward(*arguments, **keywords)

    torch.autograd.backward = run_backward_outside
    try:
        with torch.autocast(device.type, dtype):
            yield
    finally:
        torch.autograd.backward = run_backward


def _import_factory(location: str) -> Any:
    """Import `file.py:name` or `module:name`, as if it were run from the working directory."""
    where, _, name = location.rpartition(":")
    if not where or not name.isidentifier():
        raise UsageError(f"Write the step as FILE.py:FACTORY or module:factory, not {location!r}.")
    is_file = where.endswith(".py")
    sys.path.insert(0, os.getcwd())
    if is_file:
        sys.path.insert(0, str(Path(where).resolve().parent))
        spec = importlib.util.spec_from_file_location("_asrdata_step", where)
        if not (storage.is_file(where) and spec and spec.loader):
            raise UsageError(f"Cannot open {where}: no such file.")
        module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
    else:
        module = importlib.import_module(where)
    if not hasattr(module, name):
        raise UsageError(f"{where} has no {name!r}.")
    return getattr(module, name)
