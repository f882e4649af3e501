"""Exact, fast data diagnostics for training speech recognizers with Lhotse and NeMo.

Names are imported when they are first used, so `import asrdata` loads neither torch nor Lhotse.
"""

import importlib
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

if TYPE_CHECKING:
    from asrdata.api.batches import padding as padding
    from asrdata.api.batches import pessimistic as pessimistic
    from asrdata.api.checking import check as check
    from asrdata.api.comparing import compare as compare
    from asrdata.api.converting import convert as convert
    from asrdata.api.converting import read_cuts as read_cuts
    from asrdata.api.extracting import features as features
    from asrdata.api.loading import make_dataloader as make_dataloader
    from asrdata.api.memory import oom as oom
    from asrdata.api.recipes import prepare as prepare
    from asrdata.api.reporting import report as report
    from asrdata.api.statistics import stats as stats
    from asrdata.api.tour import demo as demo
    from asrdata.api.tuning import tune as tune
    from asrdata.config.features import FeaturizerConfig as FeaturizerConfig
    from asrdata.config.sampler import SamplerConfig as SamplerConfig
    from asrdata.diagnostics.drop_ins import find_pessimistic_batches as find_pessimistic_batches
    from asrdata.diagnostics.drop_ins import (
        report_padding_ratio_estimate as report_padding_ratio_estimate,
    )
    from asrdata.errors import AsrDataError as AsrDataError
    from asrdata.errors import AsrDataWarning as AsrDataWarning
    from asrdata.frontend.featurizer import Featurizer as Featurizer
    from asrdata.training.callback import PaddingCallback as PaddingCallback
    from asrdata.training.chain import ChainDataset as ChainDataset
    from asrdata.training.chain import collate_chain as collate_chain
    from asrdata.training.meter import PaddingMeter as PaddingMeter
    from asrdata.training.planned_sampler import PlannedSampler as PlannedSampler

_MODULES = {
    "AsrDataError": "errors",
    "AsrDataWarning": "errors",
    "ChainDataset": "training.chain",
    "Featurizer": "frontend.featurizer",
    "FeaturizerConfig": "config.features",
    "PaddingCallback": "training.callback",
    "PaddingMeter": "training.meter",
    "PlannedSampler": "training.planned_sampler",
    "SamplerConfig": "config.sampler",
    "check": "api.checking",
    "collate_chain": "training.chain",
    "compare": "api.comparing",
    "convert": "api.converting",
    "demo": "api.tour",
    "features": "api.extracting",
    "find_pessimistic_batches": "diagnostics.drop_ins",
    "make_dataloader": "api.loading",
    "oom": "api.memory",
    "padding": "api.batches",
    "pessimistic": "api.batches",
    "prepare": "api.recipes",
    "read_cuts": "api.converting",
    "report": "api.reporting",
    "report_padding_ratio_estimate": "diagnostics.drop_ins",
    "stats": "api.statistics",
    "tune": "api.tuning",
}
# `import *` must work without the optional Lightning.
__all__ = [name for name in _MODULES if name != "PaddingCallback"]


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'asrdata' has no attribute {name!r}")
    return getattr(importlib.import_module(f"asrdata.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
