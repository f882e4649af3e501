"""From clips to a training batch: trimming, augmentation, features and masks."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from numpy.random import Generator
from torch import Tensor

from asrdata.audio.samples import Samples, read_samples, to_samples
from asrdata.config.augmentation import SpecAugment, Transform, WhiteNoise, make_row_generator
from asrdata.config.features import FeaturizerConfig
from asrdata.data.clips import Clip, inspect_audio, load_mono_samples
from asrdata.data.utterance import Utterance
from asrdata.errors import RowError
from asrdata.frontend.padding import pad_waveforms
from asrdata.frontend.transforms import add_white_noise, augment_audio, mask_in_place
from asrdata.frontend.trimming import trim_silence
from asrdata.training.batch import Batch, allocate_audio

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

    @property
    def adds_white_noise(self) -> bool:
        """Whether rows get Gaussian noise, as dither or by a transform."""
        has_dither = bool(self.features and self.features.dither)
        return has_dither or any(isinstance(one, WhiteNoise) for one in self.transforms)

    def load_audio(
        self, clips: Sequence[Clip], epoch: int, rows: Sequence[int]
    ) -> tuple[Tensor, list[int]]:
        """Load clips as a padded (rows, samples), and return that with each row's length.

        A clip that needs no change is decoded straight into its row. The others are loaded first,
        because only then is their length known.
        """
        changed: dict[int, Samples] = {}
        lengths = []
        for index, (clip, row) in enumerate(zip(clips, rows, strict=True)):
            if self._leaves_unchanged(clip):
                lengths.append(to_samples(clip.duration, self.sample_rate))
            else:
                with blame_row(clip.utterance):
                    changed[index] = self._load_and_transform(clip, epoch, row)
                lengths.append(len(changed[index]))

        audio = allocate_audio(len(clips), max(lengths))
        padded = audio.numpy()
        for index, (clip, length) in enumerate(zip(clips, lengths, strict=True)):
            padded[index, length:] = 0
            if index in changed:
                padded[index, :length] = changed.pop(index)
            else:
                start = to_samples(clip.offset, self.sample_rate)
                with blame_row(clip.utterance):
                    read_samples(clip.files[0], start, length, padded[index : index + 1, :length])
        return audio, lengths

    def add_features(
        self, batch: Batch, epoch: int, rows: Sequence[int], featurize: Callable[..., Any]
    ) -> Batch:
        """Add masked features. `featurize` must add no dither, which would not be seeded."""
        config = self.features
        assert config is not None
        is_random = config.dither or self.masks
        generators = [make_row_generator(~self.seed, epoch, row) for row in rows if is_random]
        audio = batch.audio
        if config.dither:
            own = zip(audio.numpy(), batch.audio_lengths.tolist(), generators, strict=True)
            audio = pad_waveforms(
                [add_white_noise(x[:n], config.dither / config.scale, g) for x, n, g in own]
            )
        features, lengths = featurize(audio, batch.audio_lengths)
        if self.masks:
            by_frame = features.mT if config.layout == "bins_first" else features
            for one, length, generator in zip(by_frame, lengths.tolist(), generators, strict=True):
                mask_in_place(one[:length], self.masks, generator)
        return replace(batch, features=features, feature_lengths=lengths)

    def _leaves_unchanged(self, clip: Clip) -> bool:
        """Tell whether a row's audio is just a span of one mono file."""
        return (
            not (self.trim or self.transforms)
            and [info.channels for info in clip.infos] == [1]
            and clip.channels == [0]
            and clip.sample_rate == self.sample_rate
            and clip.utterance.source.options.channel in (None, 0, "average")
        )

    def _load_and_transform(self, clip: Clip, epoch: int, row: int) -> Samples:
        samples = trim_silence(load_mono_samples(clip, self.sample_rate), self.trim, _TRIM_DB)
        generator = make_row_generator(self.seed, epoch, row)
        return augment_audio(
            samples, self.sample_rate, self.transforms, self._draw_noise, generator
        )

    def _draw_noise(self, generator: Generator) -> Samples:
        utterance = self.noises[generator.integers(len(self.noises))]
        with blame_row(utterance):
            return load_mono_samples(inspect_audio(utterance), self.sample_rate)


@contextlib.contextmanager
def blame_row(utterance: Utterance) -> Iterator[None]:
    """Turn a `RowError` into the error that names the row's file and line."""
    try:
        yield
    except RowError as error:
        raise utterance.error(error) from error
