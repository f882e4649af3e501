"""`make_dataloader`."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from typing_extensions import Unpack

from asrdata.api.inputs import FeaturizerLike, Inputs, emit_warnings, open_inputs
from asrdata.config.augmentation import Noise, read_augmentor, read_spec_augment
from asrdata.config.datasets import Mix, list_datasets
from asrdata.config.fields import check_number
from asrdata.config.nemo.keys import list_unapplied_keys
from asrdata.config.nemo.sections import uses_lhotse
from asrdata.config.nemo.training_config import ConfigLike, wrap_section
from asrdata.config.reading import ReadKwargs, document_reading_options
from asrdata.data.ledger import escape_control_codes, excerpt
from asrdata.data.selection import read_selection
from asrdata.data.sources import Sources, require_permission
from asrdata.data.table import Table, read_table
from asrdata.data.table.stretches import count_row_group_rows
from asrdata.data.tokenizers import Alphabet, Tokenizer, load_tokenizer
from asrdata.data.utterance import ASSUMED_SAMPLE_RATE, Utterance
from asrdata.errors import Notice, UsageError, counted
from asrdata.results import join_warnings
from asrdata.runtime.storage import PathLike
from asrdata.sampling.choosing import choose_loader_sampler, choose_window_rows
from asrdata.sampling.schedules.own_loader import Loading
from asrdata.sampling.schedules.sequential import ShardReading
from asrdata.sampling.settings import SamplerConfig

if TYPE_CHECKING:
    from asrdata.training.augment import Preparation
    from asrdata.training.dataloader import PlannedLoader

# These are about what NeMo's loaders do with a key. Ours applies it, or says that it does not.
_DIAGNOSTIC_WARNINGS = ("buckets_unused", "text_filters_idle", "tps_filters_idle")


@document_reading_options
def make_dataloader(
    config: ConfigLike,
    rank: int | None = None,
    world_size: int | None = None,
    *,
    sources: Sources | None = None,
    featurizer: "FeaturizerLike | bool" = None,
    sampler: Mapping[str, Any] | None = None,
    device: str | None = None,
    cache_dir: PathLike | None = None,
    **reading: Unpack[ReadKwargs],
) -> "PlannedLoader":
    """Make a torch DataLoader for one rank from a NeMo config.

    Parameters
    ----------
    config : path or mapping
        A NeMo training config, or its `train_ds` section.
    rank, world_size : int, optional
        This process's rank, counted from 0, and the number of ranks. By default they come from the
        trainer or from torch.distributed.
    sources : path, datasets.Dataset, or a list of them, optional
        The rows to load in place of the config's data.
    featurizer : bool, Featurizer, FeaturizerConfig, dict or str, optional
        Add features to each batch. True stands for the config's preprocessor, a dict changes its
        fields, and a name chooses a preset.
    sampler : dict, optional
        Fields of `SamplerConfig` that change the config's, or that NeMo has no key for, such as
        `budget`, or `steps` to end each epoch after so many batches.
    device : str, optional
        Where DALI runs under `use_dali`: by default on the GPU, if there is one.
    cache_dir : path, optional
        A folder to use as the cache. It takes the lengths of a large corpus, and a copy of the rows
        in which one cannot seek, such as compressed ones. Ranks and later runs share them.
    **reading
        Which rows to read, and how: `min_duration` and `max_duration` (seconds), `max_tokens`,
        `skip_bad`, `tokenizer`, `text_field`, `lang_field`, `columns`, `remap`, `tarred`,
        `tar_index`, `file_root`, `sample_rate` (Hz), `channel`, `trim_to_supervisions`,
        `allow_pipes`, `allow_remote` and `cache`.
        Also `overrides`, the launch line's changes to `config`. See `ReadKwargs`.

    Returns
    -------
    PlannedLoader
        A DataLoader of `Batch`, whose position can be saved and restored.

    Examples
    --------
    >>> train_ds = {"manifest_filepath": "train.json", "batch_size": 8, "shuffle": True}
    >>> loader = asrdata.make_dataloader(train_ds, featurizer={"features": 80})
    >>> for batch in loader:
    ...     audio, audio_lengths, tokens, token_lengths = batch
    >>> batch.features.shape[2]
    80
    """
    from asrdata.frontend.backends.dali import DaliFeaturizer
    from asrdata.frontend.featurizer import Featurizer
    from asrdata.runtime.devices import torch_device
    from asrdata.training.dataloader import BatchReader, PlannedLoader, RequestSampler, keep_batch
    from asrdata.training.positions import Position
    from asrdata.training.ranks import RankFinder

    rank_finder = RankFinder(rank, world_size)
    world_size = rank_finder.find_ranks().world_size
    inputs = open_inputs(sources, wrap_section("train_ds", config), reading, cache_dir)
    corpus, train_ds = inputs.corpus, inputs.config.train_ds
    settings, sampler_warnings = _choose_sampler(
        inputs, {**(sampler or {}), "world_size": world_size}
    )
    preparation, preparation_warnings = _read_preparation(inputs, featurizer, settings.seed)
    notes = [*sampler_warnings, *preparation_warnings]
    features, use_dali = preparation.features, train_ds.get("use_dali")
    workers = train_ds.get("num_workers") or 0
    check_number("num_workers", workers, whole=True, minimum=0)

    tokenizer = _load_id_tokenizer(inputs)
    counts_characters = corpus.options.tokenizer == "chars"
    table = read_table(corpus, tokenizer, lists_characters=counts_characters, random_access=True)
    if uses_lhotse(train_ds):
        notes += _warn_of_unapplied_fields(table)
    alphabet = None
    if counts_characters:
        alphabet = Alphabet(table.characters, inputs.config.labels(), train_ds.get("unk_index", -1))
        tokenizer = alphabet.make_tokenizer()
        notes += _list_alphabet_warnings(alphabet, inputs)
    shard_reading = None
    if corpus.is_tarred and not isinstance(corpus.data, Mix):
        shard_reading = ShardReading(_choose_window_rows(inputs, settings), max(workers, 1))
    loading = Loading(
        sample_rate=preparation.sample_rate,
        transforms=preparation.transforms,
        trims_silence=preparation.trim is not None,
        drops_characters=bool(alphabet and alphabet.unknown and alphabet.unknown_id < 0),
        shard_reading=shard_reading,
    )
    settings = replace(settings, min_speed=loading.min_speed or settings.min_speed)
    position = Position(table, settings, rank_finder, loading)

    reader = BatchReader(
        table=table,
        tokenizer=tokenizer,
        labels=alphabet.labels if alphabet else None,
        preparation=preparation,
        featurizer=Featurizer(features).eval() if features and not use_dali else None,
    )
    dali = DaliFeaturizer(features, torch_device(device)) if features and use_dali else None
    emit_warnings(join_warnings(notes, position.list_warnings()))
    return PlannedLoader(
        reader,
        sampler=RequestSampler(position, workers, dali),
        batch_size=None,
        collate_fn=keep_batch,
        num_workers=workers,
        pin_memory=bool(train_ds.get("pin_memory")),
    )


def _warn_of_unapplied_fields(table: Table) -> Iterator[Notice]:
    """Name the fields by which NeMo's Lhotse loader would add rows, or leave some out."""
    if len(table.alt_texts):
        yield Notice("not_applied", "The rows' alt_text is not applied: each has its one text.")
    if table.statuses.differ_from("pass").any():
        yield Notice("not_applied", "The rows' validation_status is not applied: all are used.")


def _list_alphabet_warnings(alphabet: Alphabet, inputs: Inputs) -> list[Notice]:
    if inputs.config.labels() is None:
        return [
            Notice(
                "no_labels",
                "There are no labels, so token ids follow the characters of this data alone, "
                "and another loader may number them differently. Give every loader the same "
                "labels, such as this one's loader.labels.",
            )
        ]
    if alphabet.unknown:
        return [
            Notice(
                "unknown_characters",
                f"{counted(len(alphabet.unknown), 'character')} of the text are not in labels, and "
                "are left out or made unk_index, as in NeMo: "
                f"{excerpt(''.join(alphabet.unknown))}.",
            )
        ]
    return []


def _read_preparation(
    inputs: Inputs, featurizer: "FeaturizerLike | bool", seed: int
) -> tuple["Preparation", list[Notice]]:
    """Read what is done to each row's audio and features, and warn of what is not."""
    from asrdata.training.augment import Preparation

    train_ds = inputs.config.train_ds
    features = None
    sample_rate = inputs.corpus.options.sample_rate or ASSUMED_SAMPLE_RATE
    warnings: list[Notice] = []
    if featurizer or train_ds.get("use_dali"):
        changes = None if isinstance(featurizer, bool) else featurizer
        features, featurizer_warnings = inputs.choose_featurizer(changes)
        sample_rate = features.sample_rate
        warnings += featurizer_warnings
    transforms, unknown_names = read_augmentor(train_ds.get("augmentor"))
    for name in unknown_names:
        warnings.append(Notice("not_applied", f"train_ds.augmentor.{name} is not applied."))
    noises: list[Utterance] = []
    for transform in transforms:
        if isinstance(transform, Noise):
            require_permission(transform.manifest_path)
            reading = {"channel": "average", "allow_remote": inputs.corpus.options.allow_remote}
            corpus = open_inputs(transform.manifest_path, None, reading).corpus
            corpus = replace(corpus, cache=inputs.corpus.cache)
            noises += read_selection(corpus, jobs=1).read_utterances()
    trim = "dali" if train_ds.get("use_dali") else "nemo"
    spec_augment = inputs.config.model.get("spec_augment") or train_ds.get("spec_augment")
    preparation = Preparation(
        sample_rate=sample_rate,
        seed=seed,
        trim=trim if train_ds.get("trim_silence") else None,
        transforms=transforms,
        noises=tuple(noises),
        features=features,
        masks=read_spec_augment(spec_augment),
    )
    return preparation, warnings


def _choose_sampler(inputs: Inputs, changes: dict[str, Any]) -> tuple[SamplerConfig, list[Notice]]:
    """Choose the loader's sampler, and warn of the keys that it does not follow."""
    train_ds = inputs.config.train_ds
    if train_ds.get("bucketing_batch_size"):
        raise UsageError(
            "Replace bucketing_batch_size with batch_duration: we bucket by ourselves."
        )
    if train_ds.get("multi_config"):
        raise UsageError("make_dataloader takes no multi_config. Give it one of the sub-configs.")
    config, notes = inputs.choose_sampler(changes)
    if config.nemo and "shuffle" not in train_ds and changes.get("shuffle") is None:
        config = replace(config, shuffle=False)  # It is NeMo's models that fill in true.
    seed = changes.get("seed", train_ds.get("seed") or config.seed)
    is_blend = isinstance(inputs.corpus.data, Mix)
    settings = choose_loader_sampler(config, is_blend=is_blend, steps=changes.get("steps"))
    settings = replace(settings, seed=seed if isinstance(seed, int) else 0)
    datasets = list_datasets(inputs.corpus.data)
    in_entries = (f"input_cfg.{key}" for dataset in datasets for key in dataset.unmodelled)
    ignored = [
        Notice("not_applied", escape_control_codes(f"train_ds.{key} is not applied."))
        for key in (*list_unapplied_keys(train_ds), *in_entries)
    ]
    relevant = [note for note in notes if note.code not in _DIAGNOSTIC_WARNINGS]
    return settings, [*relevant, *ignored]


def _load_id_tokenizer(inputs: Inputs) -> Tokenizer:
    name = inputs.corpus.options.tokenizer
    tokenizer = load_tokenizer(name)
    if "tokenizer" in inputs.config.model and not inputs.knows_tokenizer:
        raise UsageError("Token ids need labels, or the model's tokenizer: give tokenizer=FILE.")
    return tokenizer if name == "chars" else tokenizer.require_ids()


def _choose_window_rows(inputs: Inputs, config: SamplerConfig) -> int:
    """Choose how many consecutive rows a worker holds, to shuffle and batch among themselves."""
    usual = choose_window_rows(config, count_row_group_rows(inputs.corpus))
    rows: int = inputs.config.train_ds.get("shuffle_n") or usual
    check_number("shuffle_n", rows, whole=True)
    return rows
