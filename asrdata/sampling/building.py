"""From rows and settings to a schedule. The diagnostics and our own loaders all start here."""

import pkgutil

from asrdata.errors import UsageError
from asrdata.sampling.kinds import SAMPLERS
from asrdata.sampling.parts import list_parts
from asrdata.sampling.schedule import Schedule
from asrdata.sampling.schedules.fixed import FixedSchedule
from asrdata.sampling.schedules.lhotse import LhotseSchedule
from asrdata.sampling.schedules.nemo import NemoSchedule
from asrdata.sampling.schedules.nemo_classic import PlainClassicSchedule, SemiSortedSchedule
from asrdata.sampling.schedules.nemo_fused import FusedSchedule
from asrdata.sampling.schedules.nemo_lhotse import NemoLhotseSchedule
from asrdata.sampling.schedules.nemo_tarred import NemoTarredSchedule
from asrdata.sampling.schedules.own_loader import Loading, OwnLoaderSchedule
from asrdata.sampling.schedules.sequential import SequentialSchedule
from asrdata.sampling.settings import SamplerConfig
from asrdata.sampling.supply import Supply


def make_schedule(
    supply: Supply, config: SamplerConfig, loading: Loading | None = None
) -> Schedule:
    """Make the sampler's schedule, as the loader around it changes it.

    That loader is `make_dataloader`'s if `loading` is given, NeMo's if the config came from a
    `train_ds` section, and otherwise one that changes nothing.
    """
    if loading:
        sampler = find_schedule_class(config)(supply, config)
        if loading.shard_reading:
            sampler = SequentialSchedule(sampler, loading.shard_reading)
        return OwnLoaderSchedule(sampler, loading)
    schedule = _model_loader(supply, config)
    if config.engine != "nemo":
        return schedule
    if not isinstance(schedule, NemoSchedule | FusedSchedule):
        raise UsageError(
            "--engine nemo records the loader of a NeMo config. Give --config, and no option that "
            "chooses another kind of sampler."
        )
    from asrdata.sampling.schedules.nemo_recorded import RecordedNemoSchedule

    return RecordedNemoSchedule(schedule, schedule.loader)


def _model_loader(supply: Supply, config: SamplerConfig) -> Schedule:
    loader, schedule_class = config.nemo, find_schedule_class(config)
    if loader and loader.sub_configs and issubclass(schedule_class, LhotseSchedule):
        return _fuse_sub_configs(supply, config)
    sampler = schedule_class(supply, config)
    if loader and loader.use_lhotse and isinstance(sampler, LhotseSchedule):
        return NemoLhotseSchedule(sampler, loader)
    if loader is None or not isinstance(sampler, FixedSchedule):
        return sampler
    if supply.corpus.is_tarred:
        return NemoTarredSchedule(sampler, loader)
    if loader.use_semi_sorted_batching:
        return SemiSortedSchedule(sampler, loader)
    return PlainClassicSchedule(sampler, loader)


def _fuse_sub_configs(supply: Supply, config: SamplerConfig) -> Schedule:
    samplers = []
    for part in list_parts(supply.table, config, supply.options):
        sampler = _model_loader(supply.narrow(part), part.config)
        assert isinstance(sampler, NemoLhotseSchedule)
        samplers.append(sampler)
    return FusedSchedule(supply, config, samplers)


def find_schedule_class(config: SamplerConfig) -> type[Schedule]:
    schedule_class: type[Schedule] = pkgutil.resolve_name(SAMPLERS[str(config.kind)].schedule)
    return schedule_class
