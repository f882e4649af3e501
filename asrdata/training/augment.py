"""From clips to a training batch: trimming, augmentation, features and masks."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from numpy.random import Generator

from asrdata.audio.samples import Samples
from asrdata.config.augmentation import SpecAugment, Transform, make_row_generator
from asrdata.config.features import FeaturizerConfig
from asrdata.data.clips import Clip, inspect_audio, load_mono_samples
from asrdata.data.utterance import Utterance
from asrdata.errors import RowError
from asrdata.frontend.padding import pad_waveforms
from asrdata.frontend.transforms import add_white_noise, augment_audio, mask_in_place
from asrdata.frontend.trimming import trim_silence
from asrdata.training.batch import Batch

_TRIM_DB = 60.0


@dataclass(frozen=True)
class Preparation:
    """How clips become a batch. Everything random is seeded by the seed, the epoch and the row."""

    sample_rate: int
    seed: int
    trim: str | None = None
    transforms: tuple[Transform, ...] = ()
    noises: tuple[Utterance, ...] = ()
    features: FeaturizerConfig | None = None
    masks: SpecAugment | None = None

    def load_audio(self, clip: Clip, epoch: int, row: int) -> Samples:
        samples = trim_silence(load_mono_samples(clip, self.sample_rate), self.trim, _TRIM_DB)
        generator = make_row_generator(self.seed, epoch, row)
        return augment_audio(
            samples, self.sample_rate, self.transforms, self._draw_noise, generator
        )

    def add_features(
        self, batch: Batch, epoch: int, rows: Sequence[int], featurize: Callable[..., Any]
    ) -> Batch:
        """Add masked features. `featurize` must add no dither, which would not be seeded."""
        config = self.features
        assert config is not None
        generators = [make_row_generator(~self.seed, epoch, row) for row in rows]
        audio = batch.audio
        if config.dither:
            own = zip(audio.numpy(), batch.audio_lengths.tolist(), generators, strict=True)
            audio = pad_waveforms(
                [add_white_noise(x[:n], config.dither / config.scale, g) for x, n, g in own]
            )
        features, lengths = featurize(audio, batch.audio_lengths)
        by_frame = features.mT if config.layout == "bins_first" else features
        for one, length, generator in zip(by_frame, lengths.tolist(), generators, strict=True):
            if self.masks:
                mask_in_place(one[:length], self.masks, generator)
        return replace(batch, features=features, feature_lengths=lengths)

    def _draw_noise(self, generator: Generator) -> Samples:
        utterance = self.noises[generator.integers(len(self.noises))]
        try:
            return load_mono_samples(inspect_audio(utterance), self.sample_rate)
        except RowError as error:
            raise utterance.error(error) from error
