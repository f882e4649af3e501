"""From rows and settings to a schedule. The diagnostics and our own loaders all start here."""

import pkgutil

from asrdata.sampling.kinds import SAMPLERS
from asrdata.sampling.schedule import Schedule
from asrdata.sampling.schedules.fixed import FixedSchedule
from asrdata.sampling.schedules.lhotse import LhotseSchedule
from asrdata.sampling.schedules.nemo import NemoSchedule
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
    sampler = find_schedule_class(config)(supply, config)
    if loading:
        if loading.shard_reading:
            sampler = SequentialSchedule(sampler, loading.shard_reading)
        return OwnLoaderSchedule(sampler, loading)
    if config.nemo is None or not isinstance(sampler, FixedSchedule | LhotseSchedule):
        return sampler
    if isinstance(sampler, LhotseSchedule) and config.nemo.use_lhotse:
        return NemoLhotseSchedule(sampler, config.nemo)
    if isinstance(sampler, FixedSchedule) and supply.table.corpus.is_tarred:
        return NemoTarredSchedule(sampler, config.nemo)
    return NemoSchedule(sampler, config.nemo)


def find_schedule_class(config: SamplerConfig) -> type[Schedule]:
    schedule_class: type[Schedule] = pkgutil.resolve_name(SAMPLERS[str(config.kind)].schedule)
    return schedule_class
