"""The parts of a run that have a sampler each. Only NeMo's `multi_config` has more than one."""

from dataclasses import dataclass, replace
from typing import Any

from asrdata.config.datasets import Mix, list_datasets
from asrdata.config.nemo.loader_settings import NemoLoader
from asrdata.config.reading import ReadOptions
from asrdata.data.sources import Corpus
from asrdata.data.table import Table
from asrdata.errors import UsageError
from asrdata.sampling.choosing import choose_sampler
from asrdata.sampling.settings import SamplerConfig


@dataclass(frozen=True)
class Part:
    corpus: Corpus  # with the options by which its rows are filtered
    config: SamplerConfig
    first_dataset: int
    rows: slice  # of the table

    @property
    def lhotse_loader(self) -> NemoLoader | None:
        """The settings of NeMo's Lhotse loader, if that is what samples the part."""
        loader = self.config.nemo
        return loader if loader and loader.use_lhotse else None


def list_parts(table: Table, config: SamplerConfig, options: ReadOptions) -> list[Part]:
    corpus = replace(table.corpus, options=options)
    if config.nemo is None or not config.nemo.sub_configs:
        return [Part(corpus, config, 0, slice(0, len(table)))]
    sub_configs = config.nemo.sub_configs
    if not isinstance(corpus.data, Mix) or len(corpus.data.parts) != len(sub_configs):
        raise UsageError(
            "Each sub-config of a multi_config has its own data, which a SOURCE cannot replace. "
            "Change a sub-config's paths with an override."
        )
    choices = _list_callers_choices(config, config.nemo)
    parts, first = [], 0
    for sub_config, data in zip(sub_configs, corpus.data.parts, strict=True):
        stop = first + len(list(list_datasets(data)))
        own_options = replace(
            options,
            min_duration=options.min_duration or sub_config.min_duration,
            max_duration=options.max_duration or sub_config.max_duration,
        )
        own = replace(corpus, data=data, files=corpus.files[first:stop], options=own_options)
        rows = slice(sum(table.dataset_rows[:first]), sum(table.dataset_rows[:stop]))
        own_config, _ = choose_sampler(dict(sub_config.sampler_fields), choices)
        parts.append(Part(own, own_config, first, rows))
        first = stop
    return parts


def _list_callers_choices(config: SamplerConfig, loader: NemoLoader) -> dict[str, Any]:
    """List what the caller or the trainer has set for a `multi_config`. It holds for all parts."""
    shuffle = bool(loader.section and loader.section.get("shuffle"))
    seed = loader.shard_seed if isinstance(loader.shard_seed, int) else 0
    unchanged = SamplerConfig(kind="dynamic", shuffle=shuffle, seed=seed, nemo=loader)
    return {
        name: value
        for name, value in vars(config).items()
        if name != "nemo" and value != getattr(unchanged, name)
    }
