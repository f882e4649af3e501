"""What a check will look at, and what it cannot."""

from dataclasses import dataclass, field
from typing import Literal, get_args

from asrdata.config.features import FeaturizerConfig
from asrdata.config.fields import check_choice
from asrdata.config.nemo.encoders import ModelLengths
from asrdata.data.ledger import Problem
from asrdata.data.sources import Corpus
from asrdata.diagnostics.check.alignment import Loss, find_frame_counter
from asrdata.diagnostics.check.audio_checks import AudioMode
from asrdata.diagnostics.check.nemo_rules import Loader
from asrdata.errors import Notice

CutInput = Literal["audio", "features"]


@dataclass(frozen=True)
class Spelling:
    """How NeMo turns a text into the labels of a character model."""

    labels: frozenset[str]
    lowercases: bool

    def normalize(self, text: str) -> str:
        return text.lower() if self.lowercases else text

    def spell(self, text: str) -> str:
        """Give the characters that the model trains on. NeMo drops the others without a word."""
        return "".join(filter(self.labels.__contains__, self.normalize(text)))


@dataclass(frozen=True, kw_only=True)
class CheckSettings:
    """How much of the audio to open, and the model that the rows must suit. Workers get this."""

    audio: AudioMode = "headers"
    featurizer: FeaturizerConfig = field(default_factory=FeaturizerConfig)
    labels: frozenset[str] | None = None
    # What a trainer reads of a cut. If that is not known: its features, or else its audio.
    cut_input: CutInput | None = None
    needs_texts: bool = False  # whether a supervision whose text is None stops training
    has_own_loader: bool = False  # whether `make_dataloader` will load the audio
    most_tokens: int | None = None  # the longest text that the model's decoder takes
    # The caller's encoder and loss, which take the place of `model`.
    subsampling: str | int | None = None
    loss: Loss = "ctc"
    # The rest is what a NeMo config says.
    model: ModelLengths | None = None
    spelling: Spelling | None = None
    added_tokens: int = 0  # that the dataset puts at the start and the end of every transcript
    prompt_format: str | None = None
    loader: Loader | None = None
    padded_seconds: float = 0.0  # The loader fills shorter audio up to this.

    def __post_init__(self) -> None:
        check_choice("audio", self.audio, get_args(AudioMode))
        check_choice("loss", self.loss, get_args(Loss))
        if self.subsampling is not None:
            find_frame_counter(self.subsampling)

    @property
    def whisper_seconds(self) -> float | None:
        """The length that the encoder takes, if the features are Whisper's."""
        # Only Whisper's features have both settings.
        return self.featurizer.pad_audio if self.featurizer.dynamic_range else None

    @property
    def checks_alignment(self) -> bool:
        return self.subsampling is not None or bool(self.model and self.model.limits_tokens)


@dataclass(frozen=True)
class Gap:
    """Something that was not checked."""

    subject: str
    reason: str
    # Whether it is part of the run as the caller described it, and so bars "Ready to train".
    is_essential: bool = False

    def __str__(self) -> str:
        return f"Not checked: {self.subject}. {self.reason}"

    def to_dict(self) -> dict[str, object]:
        return {"subject": self.subject, "reason": self.reason, "essential": self.is_essential}


@dataclass(frozen=True)
class HeldOutSet:
    """Data that the rows must not repeat. That of a config must be usable itself, too."""

    corpus: Corpus
    key: str | None = None  # the config's section, such as validation_ds
    loader: Loader | None = None


@dataclass(frozen=True)
class CheckPlan:
    """All that is known before the first row is read."""

    settings: CheckSettings
    held_out: tuple[HeldOutSet, ...] = ()
    config_name: str = "config"
    problems: tuple[Problem, ...] = ()  # of the config
    gaps: tuple[Gap, ...] = ()
    warnings: tuple[Notice, ...] = ()
    advice: dict[str, str] = field(default_factory=dict)  # by kind, in place of that of `KINDS`

    @property
    def against(self) -> Corpus | None:
        """The held-out set that the caller named, and not the config."""
        return next((each.corpus for each in self.held_out if each.key is None), None)
