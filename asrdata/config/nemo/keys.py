"""Every key that NeMo 3.0's two loaders read, and what asrdata does about it.

A key that is in no table here counts as not modelled: a model's class, or a later NeMo, may read
it. The peer tests compare these tables with NeMo's source.
"""

import enum
import math
from collections.abc import Iterator, Mapping
from typing import Any

from asrdata.config.tokenizers import PROMPT_FORMATS
from asrdata.errors import UsageError


class Treatment(enum.Enum):
    MODELLED = "modelled"
    HARMLESS = "harmless"  # It changes neither the rows of a batch nor their lengths.
    NOT_MODELLED = "not modelled"


def _list_names(text: str) -> list[str]:
    return text.split()


def _classify(*, modelled: str, harmless: str, not_modelled: str) -> dict[str, Treatment]:
    return {
        **dict.fromkeys(_list_names(modelled), Treatment.MODELLED),
        **dict.fromkeys(_list_names(harmless), Treatment.HARMLESS),
        **dict.fromkeys(_list_names(not_modelled), Treatment.NOT_MODELLED),
    }


# These pass every row that has audio, whatever their names suggest.
TEXT_ONLY_FILTERS = ("min_tokens", "max_tokens", "min_tpt", "max_tpt")

# `LhotseDataLoadingConfig`, and what the models read before they hand the section over.
LHOTSE_KEYS = _classify(
    modelled="""
        use_lhotse input_cfg manifest_filepath tarred_audio_filepaths cuts_path shar_path
        text_field lang_field sample_rate prompt_format pretokenize
        batch_size batch_duration quadratic_duration drop_last
        use_bucketing num_buckets num_cuts_for_bins_estimate bucket_duration_bins bucket_batch_size
        bucket_buffer_size concurrent_bucketing bucketing_2d_strict_mode
        shuffle shuffle_buffer_size seed shard_seed num_workers
        force_finite force_map_dataset force_iterable_dataset
        reweight_temperature max_open_streams multi_config sampler_fusion sampler_weights
        min_duration max_duration min_tps max_tps keep max_cer min_context_speaker_similarity
        perturb_speed truncate_duration truncate_offset_type cut_into_windows_duration
        cut_into_windows_hop keep_excessive_supervisions pad_min_duration
        concatenate_samples concatenate_gap_seconds concatenate_duration_factor
    """,
    harmless="""
        min_tokens max_tokens measure_total_length min_tpt max_tpt
        batch_tokens token_equivalent_duration quadratic_factor audio_locator_tag
        cut_text_into_windows_tokens
        pin_memory cuda_expandable_segments skip_missing_manifest_entries tarred_random_access
        channel_selector pad_direction concatenate_merge_supervisions db_norm
        noise_path noise_snr noise_mix_prob rir_enabled rir_path rir_prob
        lowpass_enabled lowpass_frequencies_interval lowpass_prob
        compression_enabled compression_prob compression_level_interval compression_codecs
        compression_codec_weights compression_enable_for_custom_fields
        clipping_enabled clipping_gain_db clipping_normalize clipping_oversampling
        clipping_prob_hard clipping_prob
        labels parser unk_index blank_index initialize_prompt_feature encoder
    """,
    not_modelled="""
        use_multimodal_sampling metadata_only slice_length normalize_transcripts
        enable_chunking do_transcribe global_rank world_size
    """,
)

# What the models' `setup_training_data` and `audio_to_text_dataset` read.
CLASSIC_KEYS = _classify(
    modelled="""
        use_lhotse manifest_filepath is_tarred tarred_audio_filepaths tarred_shard_strategy
        batch_size drop_last shuffle shuffle_n num_workers min_duration max_duration max_utts
        bucketing_strategy bucketing_batch_size bucketing_weights
        use_semi_sorted_batching randomization_factor semi_sort_sampler_seed augmentor
    """,
    harmless="""
        sample_rate pin_memory int_values channel_selector return_sample_id shard_manifests
        tarred_audio_index_filepaths labels parser unk_index blank_index
        code_switched concat_sampling_technique concat_sampling_temperature concat_sampling_scale
        concat_sampling_probabilities concat_sampling_seed concat_shuffle
    """,
    not_modelled="""
        trim_silence use_dali is_concat is_code_switched hf_data_cfg
        normalize_transcripts use_start_end_token noise_manifest batch_augmentor
    """,
)

# The transforms under the classic loader's `augmentor`.
AUGMENTOR_KEYS = _classify(
    modelled="",
    harmless="gain impulse shift noise noise_norm white_noise rir_noise_aug",
    not_modelled="speed time_stretch silence random_segment transcode_aug",
)

# The keys of an `input_cfg` entry. NeMo passes those of the last line down from `train_ds`.
ENTRY_KEYS = _classify(
    modelled="""
        type weight tags input_cfg manifest_filepath tarred_audio_filepaths cuts_path shar_path
        text_field lang_field reweight_temperature max_open_streams audio_field duration_field
    """,
    harmless="""
        name corpus language audio_locator_tag token_equivalent_duration
        skip_missing_manifest_entries sampling_rate
    """,
    not_modelled="""
        extra_fields
        shuffle shard_seed force_finite metadata_only slice_length force_map_dataset
        force_iterable_dataset
    """,
)

# The types of an entry. Those that are not modelled hold audio rows, which NeMo turns into others.
ENTRY_TYPES = _classify(
    modelled="nemo nemo_tarred lhotse lhotse_shar parquet group",
    harmless="",
    not_modelled="""
        lhotse_as_conversation sqa_as_conversation s2s_as_conversation nemo_tarred_to_duplex
        s2s_duplex_overlap_as_s2s_duplex s2s_duplex_reverse_role
        lhotse_magpietts_data_as_continuation
    """,
)
# The keys from which an entry of each type takes its data. NeMo ignores those of other types.
DATA_KEYS_BY_TYPE = {
    **dict.fromkeys(("nemo", "nemo_tarred", "parquet"), ("manifest_filepath",)),
    **dict.fromkeys(("lhotse", "lhotse_shar"), ("cuts_path", "shar_path")),
}
UNREADABLE_ENTRY_TYPES = (
    *("txt", "txt_jsonl", "txt_pair", "nemo_sft_jsonl", "multimodal_conversation", "share_gpt"),
    *("share_gpt_webdataset", "multi_speaker_simulator"),
)

# The fields of a row that either loader reads. `data/table/quirks.py` finds the rows that have one
# that is not modelled, or have a modelled one in a form that is not.
ROW_FIELDS = _classify(
    modelled="""
        audio_filepath audio_filename audio_file context duration context_duration offset
        sampling_rate sample_rate shard_id text text_filepath normalized_text lang alt_text
        _skipme validation_status cer context_speaker_similarity
    """,
    harmless="""
        speaker orig_sample_rate tokens video_file video_filename video_filepath
        rttm_file rttm_filename rttm_filepath feature_file feature_filename feature_filepath
        context_type answer answer_type answer_duration question question_type task
    """,
    not_modelled="token_labels input_ids",
)

# `--engine nemo` does not follow these either: they are a model's business, or leave no trace.
UNRECORDED_KEYS = (
    *("hf_data_cfg", "use_dali", "noise_manifest", "batch_augmentor", "enable_chunking"),
    *("do_transcribe", "global_rank", "world_size"),
    *("prompt_format", "normalize_transcripts", "use_start_end_token"),
    "concatenate_samples",  # in a sub-config, where it is not modelled
)

# NeMo's own configs have these, or ours the last, and neither of NeMo's loaders reads them.
_INERT_KEYS = ("name", "defer_setup", "shard_strategy", "normalize", "spec_augment")
# The classic loader ignores these, but asrdata reads its rows by them.
_FOLLOWED_BY_US = ("input_cfg", "cuts_path", "shar_path", "text_field")
# What `make_dataloader` applies,
_APPLIED_BY_OUR_LOADER = _list_names("""
    use_lhotse input_cfg manifest_filepath is_tarred tarred_audio_filepaths cuts_path shar_path
    text_field lang_field sample_rate reweight_temperature batch_size batch_duration
    quadratic_duration drop_last use_bucketing num_buckets bucket_duration_bins bucket_batch_size
    bucketing_2d_strict_mode shuffle shuffle_n seed shard_seed num_workers min_duration max_duration
    min_tps max_tps pretokenize augmentor trim_silence use_dali
""")
# what only says how NeMo goes about what our loader does in its own way, or serves another key,
_MOOT_IN_OUR_LOADER = _list_names("""
    num_cuts_for_bins_estimate bucket_buffer_size shuffle_buffer_size concurrent_bucketing
    force_finite bucketing_strategy tarred_shard_strategy sampler_fusion sampler_weights
    truncate_offset_type cut_into_windows_hop keep_excessive_supervisions concatenate_gap_seconds
    concatenate_duration_factor randomization_factor semi_sort_sampler_seed
""")
# and what leaves the batches as they are, but changes their audio or the tuple that holds them.
_CHANGING_CONTENT = _list_names("""
    noise_path rir_enabled lowpass_enabled compression_enabled clipping_enabled int_values
    return_sample_id
""")
# Besides null and false, the values at which a key does nothing.
_IDLE_VALUES: dict[str, tuple[Any, ...]] = {
    "max_utts": (0, -1),
    "text_field": ("text",),
    "keep": ("pass",),
    **dict.fromkeys(("max_cer", "max_tokens", "max_tpt"), (math.inf,)),
    **dict.fromkeys(("min_context_speaker_similarity", "min_tokens", "min_tpt"), (-1,)),
}


def is_set(section: Mapping[str, Any], key: str) -> bool:
    """Tell whether a known key has a value at which it does something."""
    if key == "hf_data_cfg":  # NeMo asks only whether it is there.
        return key in section
    value = section.get(key)
    is_empty = isinstance(value, list | Mapping) and not value
    return not (value is None or value is False or is_empty or value in _IDLE_VALUES.get(key, ()))


def list_unknown_keys(section: Mapping[str, Any]) -> list[str]:
    """List the keys of a loader's section that have a value, and that neither loader reads."""
    known = {*LHOTSE_KEYS, *CLASSIC_KEYS, *_INERT_KEYS}
    known.update(list_sub_configs(section))
    return [str(key) for key in section if key not in known and _has_value(section, key)]


def list_sub_configs(section: Mapping[str, Any]) -> list[str]:
    """Name the sub-configs of a `multi_config`: all its mappings, as NeMo has it."""
    if not section.get("multi_config"):
        return []
    names = (key for key in section if key != "sampler_weights")
    return [name for name in names if isinstance(section[name], Mapping)]


def list_ignored_keys(section: Mapping[str, Any], *, use_lhotse: bool) -> list[str]:
    """List the keys that are set for the other loader, and would change its batches or audio."""
    own, other = (LHOTSE_KEYS, CLASSIC_KEYS) if use_lhotse else (CLASSIC_KEYS, LHOTSE_KEYS)
    foreign = (key for key in section if key in other and key not in own)
    return [key for key in foreign if other[key] is not Treatment.HARMLESS and is_set(section, key)]


def list_unmodelled_keys(section: Mapping[str, Any], *, use_lhotse: bool) -> list[str]:
    """List the keys of a loader's section that may change its batches, and are not followed."""
    table = LHOTSE_KEYS if use_lhotse else CLASSIC_KEYS
    found = [*_list_set_keys(section, table), *list_unknown_keys(section)]
    if use_lhotse:
        if section.get("prompt_format") not in (None, *PROMPT_FORMATS):
            found.append("prompt_format")
        return found
    found += [key for key in _FOLLOWED_BY_US if is_set(section, key)]
    return [*found, *(f"augmentor.{name}" for name in list_resizing_transforms(section))]


def list_unapplied_keys(section: Mapping[str, Any]) -> list[str]:
    """List the keys that are set, and that `make_dataloader` does nothing about."""
    treatments = LHOTSE_KEYS | CLASSIC_KEYS
    effective = [key for key in treatments if treatments[key] is not Treatment.HARMLESS]
    followed = (*_APPLIED_BY_OUR_LOADER, *_MOOT_IN_OUR_LOADER)
    ignored = [key for key in (*effective, *_CHANGING_CONTENT) if key not in followed]
    return [*(key for key in ignored if is_set(section, key)), *list_unknown_keys(section)]


def list_resizing_transforms(section: Mapping[str, Any]) -> list[str]:
    """Name the transforms of the classic loader's `augmentor` that may change a row's length."""
    augmentor = section.get("augmentor")
    if not isinstance(augmentor, Mapping):
        return []
    return [
        str(name)
        for name in augmentor
        if AUGMENTOR_KEYS.get(name) is not Treatment.HARMLESS
        and not (isinstance(augmentor[name], Mapping) and augmentor[name].get("prob") == 0)
    ]


def list_unmodelled_entry_keys(entry: Mapping[str, Any]) -> Iterator[str]:
    """Name what an `input_cfg` entry sets that is not followed.

    Here false counts as a value, since it overrides what `train_ds` passes down. Other keys of the
    loaders are ignored in an entry.
    """
    if ENTRY_TYPES[entry["type"]] is Treatment.NOT_MODELLED:
        yield f"type: {entry['type']}"
    data_keys = DATA_KEYS_BY_TYPE.get(entry["type"], ())
    if any(map(entry.get, data_keys)):  # asrdata would read any of these in their place.
        preferred = (key for key in ("input_cfg", "cuts_path", "shar_path") if key not in data_keys)
        yield from (f"{key} in type: {entry['type']}" for key in preferred if entry.get(key))
    for key in entry:
        is_known = key in LHOTSE_KEYS or key in CLASSIC_KEYS
        default = Treatment.HARMLESS if is_known else Treatment.NOT_MODELLED
        if ENTRY_KEYS.get(key, default) is Treatment.NOT_MODELLED and _has_value(entry, key):
            yield str(key)


def _has_value(section: Mapping[str, Any], key: str) -> bool:
    try:
        return section[key] is not None
    except UsageError:  # Only the job can resolve it, and we do not need to know what it is.
        return True


def _list_set_keys(section: Mapping[str, Any], table: Mapping[str, Treatment]) -> list[str]:
    unmodelled = (key for key in section if table.get(key) is Treatment.NOT_MODELLED)
    return [key for key in unmodelled if is_set(section, key)]
