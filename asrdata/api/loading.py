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
from asrdata.config.augmentation import Noise, Speed, read_augmentor, read_spec_augment
from asrdata.config.datasets import Mix
from asrdata.config.fields import check_number
from asrdata.config.nemo import ConfigLike, as_section_of
from asrdata.config.sampler import SamplerConfig
from asrdata.errors import UsageError, counted
from asrdata.files import PathLike
from asrdata.manifests.problems import Ledger, excerpt
from asrdata.manifests.reading import count_utterances, read_utterances
from asrdata.manifests.row_store import RowStore
from asrdata.manifests.tokenizers import Alphabet, Tokenizer, load_tokenizer
from asrdata.manifests.utterance import ASSUMED_SAMPLE_RATE, Utterance
from asrdata.training.planning import checked_budget, make_plan, repeat_warnings
from asrdata.training.positions import Position, check_rank

if TYPE_CHECKING:
    from asrdata.training.loader import PlannedLoader
    from asrdata.training.preparation import Preparation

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
    device: str | None = None,
    cache_dir: PathLike | None = None,
    **reading: Any,
) -> "PlannedLoader":
    """A torch `DataLoader` of `Batch` for one rank, from a NeMo config or its `train_ds` section.

    Batches hold features too if `featurizer` is given; True stands for the config's preprocessor.
    `sampler` adds planned-sampler settings that NeMo has no key for, such as `budget`.
    `device` is where DALI runs under `use_dali`: by default on the GPU, if there is one.
    """
    from asrdata.frontend.featurizer import Featurizer
    from asrdata.training.dali import DaliFeaturizer
    from asrdata.training.devices import torch_device
    from asrdata.training.loader import Batches, PlannedLoader

    check_rank(rank, world_size)
    inputs = open_inputs(None, as_section_of("train_ds", config), reading)
    corpus, train_ds = inputs.corpus, inputs.config.train_ds
    settings, notes = _sampling(inputs, {**(sampler or {}), "world_size": world_size})
    preparation = _preparation(inputs, featurizer, settings.seed, notes)
    features, use_dali = preparation.features, train_ds.get("use_dali")
    if slowest := max(
        (t.max_speed_rate for t in preparation.transforms if isinstance(t, Speed)), default=None
    ):
        settings = replace(settings, min_speed=min(1.0, 1 / slowest))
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
        slowed = replace(plan.pool, seconds=plan.pool.seconds / (settings.min_speed or 1.0))
        columns = slowed, plan.kept, rows.lengths.shards
        schedule = functools.partial(sequential_epoch, *columns, budget, settings, **identity)
    if alphabet:
        tokenizer = alphabet.tokenizer()

    in_workers = Featurizer(features).eval() if features and not use_dali else None
    loader = PlannedLoader(
        Batches(rows, tokenizer, preparation, in_workers, []),
        schedule,
        Position.at_start(plan, rows.lengths, **identity),
        rank,
        DaliFeaturizer(features, torch_device(device)) if features and use_dali else None,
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


def _preparation(inputs: Inputs, featurizer: Any, seed: int, notes: list[str]) -> "Preparation":
    from asrdata.training.preparation import Preparation

    train_ds, options = inputs.config.train_ds, inputs.corpus.options
    features = None
    if featurizer or train_ds.get("use_dali"):
        features, own_notes = inputs.featurizer(
            None if isinstance(featurizer, bool) else featurizer
        )
        notes += own_notes
    transforms, unknown = read_augmentor(train_ds.get("augmentor"))
    notes += [f"train_ds.augmentor.{name} is not applied." for name in unknown]
    noises: list[Utterance] = []
    for transform in transforms:
        if isinstance(transform, Noise):
            corpus = open_inputs(transform.manifest_path, None, {"channel": "average"}).corpus
            count_utterances(corpus)
            noises += read_utterances(corpus, Ledger(skip_bad=False))
    trim = "dali" if train_ds.get("use_dali") else "nemo"
    return Preparation(
        sample_rate=features.sample_rate
        if features
        else options.sample_rate or ASSUMED_SAMPLE_RATE,
        seed=seed,
        trim=trim if train_ds.get("trim_silence") else None,
        transforms=transforms,
        noises=tuple(noises),
        features=features,
        masks=read_spec_augment(
            inputs.config.model.get("spec_augment") or train_ds.get("spec_augment")
        ),
    )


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
    # These warnings are for the diagnostics, which do not follow what we do apply here.
    applied = ("use_bucketing", "augmentor", "trim_silence", "use_dali")
    return settings, [
        *(note for note in notes if not any(key in note for key in applied)),
        *ignored,
    ]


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
