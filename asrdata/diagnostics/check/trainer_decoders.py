"""Audio that we read through PyAV, and that the decoder of a trainer may not.

What NeMo 3.0 and Lhotse 1.33 do with it is read from their source.
"""

from collections.abc import Iterator

from asrdata.audio.media import MEDIA_FORMATS
from asrdata.data.clips import Clip, ReadInfo
from asrdata.data.cut_fields import has_stored_features
from asrdata.diagnostics.check.cut_rules import is_lhotse_cut
from asrdata.diagnostics.check.nemo_rules import Finding
from asrdata.diagnostics.check.plan import CheckSettings
from asrdata.diagnostics.check.recordings import list_recording_files

_CLASSIC_STOPS = "NeMo's classic loader stops at it"
_LHOTSE_SKIPS = "NeMo's Lhotse loader skips it as corrupted"
_LHOTSE_NEEDS_FFMPEG = "Lhotse needs FFmpeg for it, through torchcodec, torchaudio or audioread"


def check_trainer_decoder(
    clip: Clip, read_header: ReadInfo, settings: CheckSettings
) -> Iterator[Finding]:
    """Yield what the trainer does with a clip that libsndfile cannot read."""
    utterance, infos = clip.utterance, clip.infos
    if not clip.files and is_lhotse_cut(utterance):  # It is mixed or transformed.
        infos = list(map(read_header, list_recording_files(clip)))
    formats = [info.format for info in infos if info.format in MEDIA_FORMATS]
    if not formats or settings.has_own_loader:
        return
    if utterance.is_cut and settings.cut_input != "audio" and has_stored_features(utterance.row):
        return
    loader = settings.loader.name if settings.loader else None
    outcomes = []
    if loader == "classic" or (loader is None and not utterance.is_cut):
        outcomes.append(_CLASSIC_STOPS)
    if loader != "classic":
        is_tarred_row = utterance.source.shards is not None and not utterance.is_cut
        outcomes.append(_LHOTSE_SKIPS if is_tarred_row else _LHOTSE_NEEDS_FFMPEG)
    yield "trainer_cannot_decode", f"the audio is {formats[0]}: {', and '.join(outcomes)}"
