"""Which rank of a distributed job this process is."""

import os
from dataclasses import dataclass
from typing import Any

import torch.distributed
from torch.utils.data import DistributedSampler

from asrdata.config.fields import check_number
from asrdata.errors import UsageError
from asrdata.training.lightning import find_trainer, would_split_sampler


@dataclass(frozen=True)
class Ranks:
    rank: int = 0
    world_size: int = 1


class RankFinder:
    """Takes what the caller has stated, and asks the job for the rest.

    It is asked again before each pass, because scripts usually build their loaders before the
    trainer has started the other processes.
    """

    def __init__(
        self, rank: int | None, world_size: int | None, *, lets_trainer_split: bool = False
    ) -> None:
        """With `lets_trainer_split`, Lightning's ranks override a stated `world_size` of 1."""
        if rank is not None:
            check_number("rank", rank, whole=True, minimum=0)
        if world_size is not None:
            check_number("world_size", world_size, whole=True)
        self._rank = rank
        self._world_size = world_size
        self._lets_trainer_split = lets_trainer_split
        self._job: Ranks | None = None
        self._trainer_is_known = False

    def find_ranks(self) -> Ranks:
        self._look_at_job()
        job = self._job or Ranks()
        world_size = job.world_size if self._world_size is None else self._world_size
        default_rank = 0 if world_size == 1 else job.rank
        rank = default_rank if self._rank is None else self._rank
        if rank >= world_size:
            raise UsageError(
                f"rank counts from 0, so {rank} is not in a world_size of {world_size}."
            )
        if self._world_size is None and rank != job.rank:
            raise UsageError(
                f"rank={rank} was given without a world_size, and this process is rank "
                f"{job.rank} of {job.world_size}. Give both, or neither."
            )
        return Ranks(int(rank), int(world_size))

    def _look_at_job(self) -> None:
        trainer = find_trainer()
        if trainer is not None and (stated := trainer.distributed_sampler_kwargs):
            # Only the trainer knows which ranks share a model, and so must get the same batches.
            self._job = Ranks(stated["rank"], stated["num_replicas"])
            self._trainer_is_known = True
            if self._world_size == 1 and self._lets_trainer_split and would_split_sampler(trainer):
                self._rank = self._world_size = None
        elif not self._trainer_is_known:
            self._job = _find_process_ranks() or self._job


def _find_process_ranks() -> Ranks | None:
    """Ask the launcher's variables and then torch.distributed, as Lhotse's samplers do."""
    if "RANK" in os.environ and "WORLD_SIZE" in os.environ:
        return Ranks(int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]))
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return Ranks(torch.distributed.get_rank(), torch.distributed.get_world_size())
    return None


class SplitByRank(DistributedSampler[Any]):
    """The base of a sampler that gives each rank its own share.

    Lightning divides any other kind of sampler among the ranks a second time.
    """

    def __init__(self, *_: Any, **__: Any) -> None:
        """Skip `DistributedSampler`'s set-up: only its type is wanted."""
