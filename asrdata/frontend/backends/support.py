"""Whether a back end can compute what a config describes."""

from collections.abc import Collection, Mapping

from asrdata.config.features import FeaturizerConfig


def list_unsupported_fields(
    config: FeaturizerConfig,
    supported_values: Mapping[str, Collection[object]],
    fields_with_any_value: Collection[str],
) -> list[str]:
    """List the fields of a config that a back end does not know, or not with that value.

    A back end says what it handles. A field or a choice that is added later is thus refused, and
    never computed as if it were not there.
    """
    return [
        name
        for name, value in vars(config).items()
        if name not in fields_with_any_value and value not in supported_values.get(name, ())
    ]
