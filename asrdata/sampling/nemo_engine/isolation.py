"""Running NeMo in the caller's process, and leaving that as it was."""

import contextlib
import importlib.util
import logging
import os
import random
import subprocess
import warnings
from collections.abc import Iterator
from typing import Any
from unittest import mock

import numpy as np

from asrdata.data.ledger import escape_control_codes
from asrdata.errors import AsrDataError, UsageError


def require_nemo() -> None:
    if importlib.util.find_spec("nemo") is None:
        raise UsageError(
            "--engine nemo needs NeMo, which this Python does not have. Install asrdata in the "
            "environment that you train in, or leave out --engine for a simulation."
        )


@contextlib.contextmanager
def isolate_nemo(*, allow_pipes: bool) -> Iterator[None]:
    """Keep NeMo's logs, seeds and shell commands in, and turn its failures into our errors."""
    import lhotse.utils
    import torch

    with contextlib.ExitStack() as stack:
        # NeMo's logger binds standard output when it is imported, and that is for results.
        stack.enter_context(mock.patch.dict(os.environ, NEMO_REDIRECT_LOGS_TO_STDERR="1"))
        stack.callback(logging.disable, logging.root.manager.disable)
        logging.disable(logging.WARNING)
        stack.enter_context(warnings.catch_warnings())
        warnings.simplefilter("ignore")
        # Its Lhotse loader seeds every global generator, also that of Lhotse's ids.
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())
        stack.enter_context(torch.random.fork_rng(devices=[]))
        stack.enter_context(mock.patch.object(lhotse.utils, "_lhotse_uuid", None))
        try:
            importlib.import_module("nemo.collections.asr")
            if not allow_pipes:
                stack.enter_context(mock.patch.object(subprocess.Popen, "__init__", _refuse_shell))
            yield
        except AsrDataError:
            raise
        except Exception as error:
            lines = str(error).strip().splitlines() or [""]
            # A worker's error starts with its traceback.
            cause = lines[-1] if "DataLoader worker" in lines[0] else lines[0]
            message = f"NeMo's loader fails with {type(error).__name__}: {cause}"
            raise AsrDataError(escape_control_codes(message)) from error


_start_process: Any = subprocess.Popen.__init__


def _refuse_shell(process: Any, command: Any, *arguments: Any, **settings: Any) -> None:
    if settings.get("shell"):
        raise UsageError(
            f"NeMo would run the command {command!r}. Give --allow-pipes if you trust it."
        )
    _start_process(process, command, *arguments, **settings)
