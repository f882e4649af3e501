"""`make_dataloader`."""

import functools
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from asrdata.api.inputs import FeaturizerLike, Inputs, announce, open_inputs
from asrdata.batching.epoch import Epoch, Integers
from asrdata.batching.plan import Plan
from asrdata.batching.sequential import sequential_epoch
from asrdata.config.datasets import Mix
from asrdata.config.fields import check_number
from asrdata.config.nemo import ConfigLike, as_section_of
from asrdata.config.sampler import SamplerConfig
from asrdata.errors import UsageError, counted
from asrdata.files import PathLike
from asrdata.manifests.problems import Ledger, excerpt
from asrdata.manifests.row_store import RowStore
from asrdata.manifests.to_cuts import ASSUMED_SAMPLE_RATE
from asrdata.manifests.tokenizers import Alphabet, Tokenizer, load_tokenizer
from asrdata.training.planning import checked_budget, make_plan, repeat_warnings
from asrdata.training.positions import Position, check_rank

if TYPE_CHECKING:
    from asrdata.training.loader import PlannedLoader

_DYNAMIC_WINDOW_ROWS = 2048
_NOT_APPLIED = (
    *("perturb_speed", "concatenate_samples", "noise_path", "rir_enabled"),
    "normalize_transcripts",
)


def make_dataloader(
    config: ConfigLike,
    rank: int = 0,
    world_size: int = 1,
    *,
    featurizer: "FeaturizerLike | bool" = None,
    sampler: Mapping[str, Any] | None = None,
    cache_dir: PathLike | None = None,
    **reading: Any,
) -> "PlannedLoader":
    """A torch `DataLoader` of `Batch` for one rank, from a NeMo config or its `train_ds` section.

    Batches hold features too if `featurizer` is given; True stands for the config's preprocessor.
    `sampler` adds planned-sampler settings that NeMo has no key for, such as `budget`.
    """
    from asrdata.frontend.featurizer import Featurizer
    from asrdata.training.loader import Batches, PlannedLoader

    check_rank(rank, world_size)
    inputs = open_inputs(None, as_section_of("train_ds", config), reading)
    corpus, train_ds = inputs.corpus, inputs.config.train_ds
    settings, notes = _sampling(inputs, {**(sampler or {}), "world_size": world_size})
    features = (
        inputs.featurizer(None if featurizer is True else featurizer)[0] if featurizer else None
    )
    workers = train_ds.get("num_workers") or 0
    check_number("num_workers", workers, whole=True, minimum=0)

    ledger = Ledger(skip_bad=corpus.options.skip_bad)
    alphabet, tokenizer = _tokens(inputs)
    rows = RowStore(corpus, tokenizer, ledger, cache_dir)
    plan, _ = make_plan(corpus, rows.lengths, settings, ledger)
    schedule = functools.partial(_by_offset, plan)
    identity: dict[str, Any] = {}
    if corpus.is_tarred and not isinstance(corpus.data, Mix):
        identity = {"window_rows": _window_rows(train_ds, settings), "workers": max(workers, 1)}
        budget = checked_budget(plan, settings, rows.lengths, corpus.options)
        columns = plan.pool, plan.kept, rows.lengths.shards
        schedule = functools.partial(sequential_epoch, *columns, budget, settings, **identity)
    if alphabet:
        tokenizer = alphabet.tokenizer()

    rate = features.sample_rate if features else corpus.options.sample_rate or ASSUMED_SAMPLE_RATE
    loader = PlannedLoader(
        Batches(rows, tokenizer, rate, Featurizer(features) if features else None, []),
        schedule,
        Position.at_start(plan, rows.lengths, **identity),
        rank,
        num_workers=workers,
        pin_memory=bool(train_ds.get("pin_memory")),
    )
    loader.labels = alphabet.labels if alphabet else None
    if not len(loader):
        raise UsageError("drop_last leaves no batch. Use a smaller batch_size or fewer ranks.")
    if alphabet and alphabet.unknown:
        notes.append(
            f"{counted(len(alphabet.unknown), 'character')} of the text are not in labels, and are "
            f"left out or made unk_index, as in NeMo: {excerpt(''.join(alphabet.unknown))}."
        )
    announce([*notes, *ledger.warnings(), *repeat_warnings(plan)])
    return loader


def _sampling(inputs: Inputs, changes: dict[str, Any]) -> tuple[SamplerConfig, list[str]]:
    """A batch size alone gives fixed batches. Anything else is planned, within its budget."""
    train_ds = inputs.config.train_ds
    if train_ds.get("bucketing_batch_size"):
        raise UsageError(
            "Replace bucketing_batch_size with batch_duration: we bucket by ourselves."
        )
    config, notes = inputs.sampler(changes)
    size_alone = config.kind in ("fixed", "dynamic") and not config.batch_duration
    is_fixed = size_alone and not isinstance(inputs.corpus.data, Mix)
    seed = changes.get("seed", train_ds.get("seed") or config.seed)
    settings = replace(
        config,
        kind="fixed" if is_fixed else "planned",
        seed=seed if isinstance(seed, int) else 0,
        drop_last=config.drop_last and is_fixed,
        nemo=config.nemo and replace(config.nemo, use_lhotse=False),
        steps=None,
        perturb_speed=False,
        concatenate=None,
    )
    ignored = [f"train_ds.{key} is not applied." for key in _NOT_APPLIED if train_ds.get(key)]
    return settings, [*(note for note in notes if "use_bucketing" not in note), *ignored]


def _tokens(inputs: Inputs) -> tuple[Alphabet | None, Tokenizer]:
    name = inputs.corpus.options.tokenizer
    tokenizer = load_tokenizer(name)
    if (name != "chars" and not tokenizer.vocabulary) or (
        "tokenizer" in inputs.config.model and not inputs.knows_tokenizer
    ):
        raise UsageError("Token ids need labels, or the model's tokenizer: give tokenizer=FILE.")
    if name != "chars":
        return None, tokenizer
    alphabet = Alphabet(inputs.config.labels(), inputs.config.train_ds.get("unk_index", -1))
    return alphabet, alphabet.observer()


def _window_rows(train_ds: Mapping[str, Any], config: SamplerConfig) -> int:
    """How many consecutive rows are held in memory, to be shuffled and batched among themselves."""
    is_fixed = config.kind == "fixed"
    default = 4 * (config.batch_size or 1) if is_fixed else _DYNAMIC_WINDOW_ROWS
    rows: int = train_ds.get("shuffle_n") or default
    check_number("shuffle_n", rows, whole=True)
    return rows


def _by_offset(plan: Plan, number: int) -> tuple[Epoch, Integers]:
    epoch = plan.epoch(number)
    return epoch, np.arange(len(epoch))
