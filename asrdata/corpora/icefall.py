"""The files that icefall's LibriSpeech recipe reads, as steps from the cuts of `prepare`."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from asrdata.config.presets import make_preset_config
from asrdata.config.reading import ReadOptions
from asrdata.corpora import librispeech
from asrdata.corpora.steps import Made, Step
from asrdata.data.cut_trimming import truncate_cut
from asrdata.data.formats.json_lines import encode_line
from asrdata.data.formats.lhotse_manifests.writer import write_manifests
from asrdata.data.ledger import Ledger
from asrdata.data.reading import read_utterances
from asrdata.data.selection import read_selection
from asrdata.data.sources import Corpus, data_from_arguments, open_corpus
from asrdata.data.utterance import Row, Utterance
from asrdata.errors import Notice, UsageError
from asrdata.extraction.feature_files import CUTS, LILCOM, Extraction
from asrdata.extraction.storing import store_features
from asrdata.runtime import progress, storage
from asrdata.runtime.outputs import Outputs, atomic_outputs
from asrdata.runtime.parallel import Jobs

_NOISE_WINDOW_SECONDS = 10.0
_SHORTEST_NOISE_SECONDS = 5.0  # A window must be longer.
_SHUFFLE_SEED = 0

Parts = Mapping[str, Path]  # the cuts of each part, by its name


@dataclass(frozen=True, kw_only=True)
class IcefallSteps:
    """Lists the steps that fill icefall's `data` folder."""

    folder: Path
    scratch: Path  # inside it, for what icefall does not read
    skip_bad: bool
    device: str
    jobs: Jobs

    def list_speech_steps(self, parts: Parts) -> Iterator[Step]:
        """Yield the steps for LibriSpeech: its manifests, features, training cuts and text."""
        cuts = {name: self.folder / f"fbank/librispeech_cuts_{name}.jsonl.gz" for name in parts}
        for name, prepared in parts.items():
            recordings, supervisions = self._name_manifests("librispeech", name)
            yield self._write_manifests(prepared, recordings, supervisions, has_text=True)
            features = self.folder / f"fbank/librispeech_feats_{name}"
            yield self._store_features(prepared, features, cuts[name], _is_for_training(name))
        if training := _choose_training_parts(parts):
            yield self._shuffle_cuts([cuts[name] for name in training])
            yield self._write_text([parts[name] for name in training])

    def list_noise_steps(self, parts: Parts) -> Iterator[Step]:
        """Yield the steps for MUSAN: its manifests, and windows of it with features."""
        for name, prepared in parts.items():
            recordings, supervisions = self._name_manifests("musan", name)
            yield self._write_manifests(prepared, recordings, supervisions, has_text=False)
        windows, fbank = self.scratch / "musan_windows.jsonl.gz", self.folder / "fbank"
        yield self._cut_windows(list(parts.values()), windows)
        cuts = fbank / "musan_cuts.jsonl.gz"
        yield self._store_features(windows, fbank / "musan_feats", cuts, perturb_speed=False)

    def _name_manifests(self, corpus: str, part: str) -> tuple[Path, Path]:
        folder = self.folder / "manifests"
        return (
            folder / f"{corpus}_recordings_{part}.jsonl.gz",
            folder / f"{corpus}_supervisions_{part}.jsonl.gz",
        )

    def _write_manifests(
        self, prepared: Path, recordings: Path, supervisions: Path, *, has_text: bool
    ) -> Step:
        def make(outputs: Outputs) -> Made:
            cuts = (utterance.row for utterance in _read_cuts([prepared]))
            return Made(write_manifests(cuts, recordings, supervisions, outputs))

        files = [recordings, supervisions] if has_text else [recordings]
        return Step(inputs=[prepared], outputs=files, make=make)

    def _store_features(self, source: Path, folder: Path, cuts: Path, perturb_speed: bool) -> Step:
        def make(outputs: Outputs) -> Made:
            progress.note(f"Computing the features of {cuts}.")
            extraction = Extraction(
                format="lhotse",
                compress=True,
                config=make_preset_config("lhotse-fbank", {}),
                device=self.device,
                folder=str(outputs.absolute(folder)),
            )
            corpus = _open_cuts([source], skip_bad=self.skip_bad)
            with atomic_outputs([source]) as features:
                result = store_features(
                    corpus, extraction, folder, features, self.jobs, perturb_speed=perturb_speed
                )
            # They are compressed already.
            outputs.stage(cuts).write_bytes(storage.read_bytes(folder / CUTS))
            return Made(result.rows.utterances, result.warnings, bool(result.rows.left_out))

        return Step(
            inputs=[source],
            outputs=[cuts],
            make=make,
            side_outputs=[folder / LILCOM],
            skip_bad=self.skip_bad,
        )

    def _shuffle_cuts(self, parts: Sequence[Path]) -> Step:
        shuffled = self.folder / "fbank/librispeech_cuts_train-all-shuf.jsonl.gz"

        def make(outputs: Outputs) -> Made:
            selection = read_selection(_open_cuts(parts), self.jobs, random_access=True)
            with outputs.open(shuffled) as file:
                for utterance in selection.shuffle(_SHUFFLE_SEED).read_utterances():
                    file.write(encode_line({**utterance.row, "id": utterance.id}))
            return Made(len(selection))

        return Step(inputs=parts, outputs=[shuffled], make=make)

    def _write_text(self, parts: Sequence[Path]) -> Step:
        text = self.folder / "lang_bpe_500/transcript_words.txt"

        def make(outputs: Outputs) -> Made:
            lines = 0
            with outputs.open(text) as file:
                for utterance in _read_cuts(parts):
                    file.write(f"{utterance.text}\n".encode())
                    lines += 1
            return Made(lines)

        return Step(inputs=parts, outputs=[text], make=make)

    def _cut_windows(self, parts: Sequence[Path], path: Path) -> Step:
        def make(outputs: Outputs) -> Made:
            windows = [cut for noise in _read_cuts(parts) for cut in _list_windows(noise)]
            if not windows:
                raise UsageError(
                    f"No noise lasts over {_SHORTEST_NOISE_SECONDS:g} s, which icefall asks for. "
                    "Name the folder of the whole MUSAN."
                )
            outputs.write(path, b"".join(map(encode_line, windows)))
            return Made(len(windows))

        return Step(inputs=parts, outputs=[path], make=make)


def warn_of_missing_parts(parts: Parts) -> Iterator[Notice]:
    """Name the parts that icefall's training and decoding will look for in vain."""
    is_mini = parts.keys() <= librispeech.MINI.keys()
    expected = librispeech.MINI if is_mini else librispeech.FULL
    if missing := [name for name in expected if name not in parts]:
        message = f"icefall's recipe also reads {', '.join(missing)}, which this run lacks."
        if training := _choose_training_parts(parts):
            message += f" The shuffled cuts and the text for BPE are of {', '.join(training)}."
        yield Notice("parts_missing", message)


def _is_for_training(part: str) -> bool:
    return part.startswith("train")


def _choose_training_parts(parts: Parts) -> list[str]:
    """Choose the parts to train on. Mini LibriSpeech's is a subset of the others."""
    training = list(filter(_is_for_training, parts))
    return [name for name in training if name not in librispeech.MINI] or training


def _list_windows(noise: Utterance) -> Iterator[Row]:
    for number in range(math.ceil(noise.duration / _NOISE_WINDOW_SECONDS)):
        window = truncate_cut(noise.row, number * _NOISE_WINDOW_SECONDS, _NOISE_WINDOW_SECONDS)
        if window["duration"] > _SHORTEST_NOISE_SECONDS:
            yield {**window, "id": f"{noise.id}-{number}"}


def _open_cuts(paths: Sequence[Path], *, skip_bad: bool = False) -> Corpus:
    return open_corpus(data_from_arguments(paths), ReadOptions(skip_bad=skip_bad))


def _read_cuts(paths: Sequence[Path]) -> Iterator[Utterance]:
    ledger = Ledger(skip_bad=False)
    yield from read_utterances(_open_cuts(paths), ledger)
    ledger.stop_if_bad()
