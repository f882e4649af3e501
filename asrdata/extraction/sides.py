"""The featurizers that `compare` runs. Each gives one utterance's (frames, bins), unpadded."""

import threading

from asrdata.audio.samples import Samples
from asrdata.config.features import FeaturizerConfig
from asrdata.extraction.clip_samples import Frames
from asrdata.frontend.backends.kernel import kernel_for
from asrdata.frontend.refusals import count_padded_frames


class CpuSide:
    """Our own featurizer: the CPU kernel if it takes the config, and else torch."""

    def __init__(self, config: FeaturizerConfig) -> None:
        self.config, self._kernel = config, kernel_for(config)

    def __reduce__(self) -> tuple[type["CpuSide"], tuple[FeaturizerConfig]]:
        return CpuSide, (self.config,)

    def featurize(self, samples: Samples) -> Frames:
        if self._kernel is None:
            from asrdata.extraction.torch_featurizing import featurize_waveform

            return featurize_waveform(samples, self.config)
        features = self._kernel.featurize(samples)
        if self.config.pad_frames:  # A batch could not hold more, so they are refused.
            count_padded_frames(len(features), self.config)
        return features


class DaliSide:
    """One DALI pipeline. It has state, so threads take it in turn."""

    def __init__(self, config: FeaturizerConfig) -> None:
        from asrdata.frontend.backends.dali import DaliFeaturizer

        self.config = config
        self._pipeline, self._lock = DaliFeaturizer(config), threading.Lock()

    def featurize(self, samples: Samples) -> Frames:
        with self._lock:
            features, frames = self._pipeline(samples[None])
            if self.config.layout == "bins_first":
                features = features.mT
            return features[0, : int(frames[0])].double().cpu().numpy()
