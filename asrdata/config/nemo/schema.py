"""The types of the Lhotse loader's keys. NeMo converts each value, so "16" is a batch size."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any

_WORDS = {
    **dict.fromkeys(("true", "yes", "y", "on"), True),
    **dict.fromkeys(("false", "no", "n", "off"), False),
}


def _parse_flag(text: str) -> bool:
    return _WORDS[text.lower()] if text.lower() in _WORDS else bool(int(text))


def _each(names: str, parse: Callable[[str], Any]) -> dict[str, Callable[[str], Any]]:
    return dict.fromkeys(names.split(), parse)


# Only the keys whose values we use.
_PARSERS = {
    **_each(
        """batch_size bucket_batch_size num_buckets num_cuts_for_bins_estimate bucket_buffer_size
        shuffle_buffer_size max_open_streams min_tps sample_rate num_workers""",
        int,
    ),
    **_each(
        """batch_duration quadratic_duration min_duration max_duration max_cer
        min_context_speaker_similarity concatenate_gap_seconds concatenate_duration_factor
        truncate_duration cut_into_windows_duration cut_into_windows_hop pad_min_duration""",
        float,
    ),
    **_each(
        """use_bucketing concurrent_bucketing bucketing_2d_strict_mode drop_last pretokenize shuffle
        use_multimodal_sampling perturb_speed concatenate_samples keep_excessive_supervisions
        metadata_only force_finite force_map_dataset force_iterable_dataset pin_memory""",
        _parse_flag,
    ),
}


class TypedSection(Mapping[str, Any]):
    """A section of the Lhotse loader, whose values are converted when they are asked for.

    A value that cannot be converted stays as it is, for whoever uses it to refuse.
    """

    def __init__(self, section: Mapping[str, Any]) -> None:
        self._section = section

    def __iter__(self) -> Iterator[str]:
        return iter(self._section)

    def __len__(self) -> int:
        return len(self._section)

    def __contains__(self, key: object) -> bool:
        return key in self._section

    def __getitem__(self, key: str) -> Any:
        value = self._section[key]
        return _convert(value, _PARSERS[key]) if key in _PARSERS else value


def _convert(value: Any, parse: Callable[[str], Any]) -> Any:
    if isinstance(value, list):
        return [_convert(item, parse) for item in value]
    if isinstance(value, str) or (parse is _parse_flag and type(value) is int):
        with contextlib.suppress(ValueError):
            return parse(str(value))
    return value
