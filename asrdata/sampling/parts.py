"""The parts of a run that have a sampler each. Only NeMo's `multi_config` has more than one."""

from dataclasses import dataclass, replace

from asrdata.config.datasets import Mix, list_datasets
from asrdata.config.nemo.loader_settings import NemoLoader, SubConfig
from asrdata.config.reading import ReadOptions
from asrdata.data.sources import Corpus
from asrdata.data.table import Table
from asrdata.errors import UsageError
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
    sub_configs = config.nemo.sub_configs if config.nemo else ()
    if not sub_configs:
        return [Part(corpus, config, 0, slice(0, len(table)))]
    if not isinstance(corpus.data, Mix) or len(corpus.data.parts) != len(sub_configs):
        raise UsageError(
            "Each sub-config of a multi_config has its own data, which a SOURCE cannot replace. "
            "Change a sub-config's paths with an override."
        )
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
        parts.append(Part(own, _choose_own_sampler(config, sub_config), first, rows))
        first = stop
    return parts


def _choose_own_sampler(config: SamplerConfig, sub_config: SubConfig) -> SamplerConfig:
    fields = sub_config.sampler_fields
    if config.has_lhotse_limit:  # The caller's limit stands in for those of all sub-configs.
        fields = {
            "nemo": fields["nemo"],
            "perturb_speed": fields.get("perturb_speed", False),
            "kind": fields["kind"] if config.kind == "dynamic" else config.kind,
        }
        return replace(config, **fields)
    shared = ("world_size", "epochs", "steps", "seed", "min_speed", "engine")
    return SamplerConfig(**{**fields, **{name: getattr(config, name) for name in shared}})
