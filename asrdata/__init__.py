"""Exact, fast data diagnostics for training speech recognizers with Lhotse and NeMo.

Names are imported when they are first used, so `import asrdata` loads neither torch nor Lhotse.
"""

import importlib
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

if TYPE_CHECKING:
    from asrdata.api.check import check as check
    from asrdata.api.compare import compare as compare
    from asrdata.api.convert import convert as convert
    from asrdata.api.convert import read_cuts as read_cuts
    from asrdata.api.demo import demo as demo
    from asrdata.api.features import features as features
    from asrdata.api.make_dataloader import make_dataloader as make_dataloader
    from asrdata.api.oom import oom as oom
    from asrdata.api.padding import padding as padding
    from asrdata.api.padding import pessimistic as pessimistic
    from asrdata.api.prepare import prepare as prepare
    from asrdata.api.report import report as report
    from asrdata.api.stats import stats as stats
    from asrdata.api.tune import tune as tune
    from asrdata.config.features import FeaturizerConfig as FeaturizerConfig
    from asrdata.errors import AsrDataError as AsrDataError
    from asrdata.errors import AsrDataWarning as AsrDataWarning
    from asrdata.frontend.featurizer import Featurizer as Featurizer
    from asrdata.sampling.settings import SamplerConfig as SamplerConfig
    from asrdata.training.callbacks import PaddingCallback as PaddingCallback
    from asrdata.training.chain import ChainDataset as ChainDataset
    from asrdata.training.chain import collate_chain as collate_chain
    from asrdata.training.drop_ins import find_pessimistic_batches as find_pessimistic_batches
    from asrdata.training.drop_ins import (
        report_padding_ratio_estimate as report_padding_ratio_estimate,
    )
    from asrdata.training.meter import PaddingMeter as PaddingMeter
    from asrdata.training.sampler import PlannedSampler as PlannedSampler

_MODULES = {
    "AsrDataError": "errors",
    "AsrDataWarning": "errors",
    "ChainDataset": "training.chain",
    "Featurizer": "frontend.featurizer",
    "FeaturizerConfig": "config.features",
    "PaddingCallback": "training.callbacks",
    "PaddingMeter": "training.meter",
    "PlannedSampler": "training.sampler",
    "SamplerConfig": "sampling.settings",
    "check": "api.check",
    "collate_chain": "training.chain",
    "compare": "api.compare",
    "convert": "api.convert",
    "demo": "api.demo",
    "features": "api.features",
    "find_pessimistic_batches": "training.drop_ins",
    "make_dataloader": "api.make_dataloader",
    "oom": "api.oom",
    "padding": "api.padding",
    "pessimistic": "api.padding",
    "prepare": "api.prepare",
    "read_cuts": "api.convert",
    "report": "api.report",
    "report_padding_ratio_estimate": "training.drop_ins",
    "stats": "api.stats",
    "tune": "api.tune",
}
# `import *` must work without the optional Lightning.
__all__ = [name for name in _MODULES if name != "PaddingCallback"]


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'asrdata' has no attribute {name!r}")
    return getattr(importlib.import_module(f"asrdata.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
