"""`read_cuts`."""

from typing import TYPE_CHECKING

from typing_extensions import Unpack

from asrdata.api.inputs import emit_warnings, open_inputs
from asrdata.config.datasets import has_weights
from asrdata.config.nemo.training_config import ConfigLike
from asrdata.config.reading import ReadKwargs, document_reading_options
from asrdata.data.sources import Sources
from asrdata.errors import Notice

if TYPE_CHECKING:
    from lhotse import CutSet

_WEIGHTS_ARE_DROPPED = Notice(
    "weights_dropped",
    "read_cuts gives each row once, in source order, and does not apply the weights. To mix by "
    "weight, give the input_cfg itself to PlannedSampler, or the config to make_dataloader.",
)


@document_reading_options
def read_cuts(
    source: Sources | None = None,
    *,
    config: ConfigLike | None = None,
    trust_manifest: bool = False,
    **reading: Unpack[ReadKwargs],
) -> "CutSet":
    """Read any source as a lazy Lhotse CutSet.

    The cuts come in source order, with the durations that the rows state. Where audio is missing
    there is a warning, and the cuts still serve a sampler. The weights of a blend are not applied,
    of which there is a warning too.

    Parameters
    ----------
    source : path, lhotse.CutSet or list of them, optional
        NeMo manifests, a tarred set, Lhotse cuts, a Shar folder, a Kaldi data directory, an
        input_cfg list or DALI's file_list. By default, the training data of `config`.
    config : path or mapping, optional
        A NeMo training config or a .nemo archive. It supplies whatever the other arguments leave
        out.
    trust_manifest : bool, default False
        Open no audio. Otherwise each file's header is read when its cut is reached.
    **reading
        Which rows to read, and how: `min_duration` and `max_duration` (seconds), `max_tokens`,
        `skip_bad`, `tokenizer`, `text_field`, `lang_field`, `columns`, `remap`, `tarred`,
        `tar_index`, `file_root`, `sample_rate` (Hz), `channel`, `trim_to_supervisions`,
        `allow_pipes`, `allow_remote` and `cache`.
        Also `overrides`, the launch line's changes to `config`. See `ReadKwargs`.

    Returns
    -------
    lhotse.CutSet
        One cut for each row. A bad row raises an error when it is reached.

    Examples
    --------
    >>> cuts = asrdata.read_cuts("train.json", max_duration=20)
    >>> audio = next(iter(cuts)).load_audio()
    """
    from asrdata.training.cutsets import lazy_cuts

    corpus = open_inputs(source, config, reading).corpus
    if has_weights(corpus.data):
        emit_warnings([_WEIGHTS_ARE_DROPPED])
    return lazy_cuts(corpus, trust_manifest)
