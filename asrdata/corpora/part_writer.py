"""Writing a corpus's parts as NeMo manifests and Lhotse cuts, redoing only what has changed."""

import contextlib
import functools
import hashlib
import itertools
import json
import operator
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import msgspec

from asrdata import __version__
from asrdata.config.reading import ReadOptions
from asrdata.corpora.part_lines import encode_task
from asrdata.corpora.parts import Part, Transcript
from asrdata.data.formats.json_lines import read_our_first_row
from asrdata.data.formats.nemo import parse_nemo_row
from asrdata.data.ids import IdRegistry
from asrdata.data.ledger import LISTED, Ledger, Problem, escape_control_codes
from asrdata.data.passes import run_pass, split_into_tasks
from asrdata.data.utterance import Source, Utterance
from asrdata.errors import Notice, RowError, counted
from asrdata.reprs import ShortRepr
from asrdata.runtime import storage
from asrdata.runtime.outputs import Outputs
from asrdata.runtime.parallel import Jobs, split_into_blocks
from asrdata.runtime.storage import read_start

_STATE_FILE = ".asrdata-prepared"
_MANIFEST_START = b'{"audio_filepath":"/'
_BLOCK_ROWS = 4096

# Raise this when audio that used to pass is refused, so that prepared parts are checked again.
_AUDIO_RULES = 2


@dataclass(frozen=True, repr=False)
class PreparedPart(ShortRepr):
    """The files and the counts of one part."""

    name: str
    manifest: str | None  # None if the part has no usable pair
    cuts: str | None
    utterances: int
    hours: float
    speakers: int
    without_text: tuple[str, ...]  # recordings, by path
    without_audio: tuple[str, ...]  # transcripts, as file:line and name
    warnings: tuple[Notice, ...]
    up_to_date: bool = False  # nothing had changed since the last run


def is_our_prepared_file(path: Path) -> bool:
    """Whether `prepare` wrote this file."""
    if path.name == _STATE_FILE:
        return True
    if path.suffix == ".gz":
        return "recording" in read_our_first_row(path)
    # The state tells even a manifest that has been cut short, which is then made again.
    if path.stem in _read_state(path.with_name(_STATE_FILE)):
        return _MANIFEST_START.startswith(read_start(path, len(_MANIFEST_START)))
    # Other tools write such rows too, but not with our cuts beside them.
    cuts = path.with_name(f"cuts_{path.stem}.jsonl.gz")
    has_our_keys = list(read_our_first_row(path))[:3] == ["audio_filepath", "duration", "text"]
    return has_our_keys and storage.is_file(cuts) and is_our_prepared_file(cuts)


class PartWriter:
    """Writes parts into a folder, and remembers there what each was made from."""

    def __init__(self, folder: Path, outputs: Outputs, skip_bad: bool, jobs: Jobs) -> None:
        self._folder, self._outputs, self._skip_bad, self._jobs = folder, outputs, skip_bad, jobs
        self._state = _read_state(folder / _STATE_FILE)
        self._changed = False

    def write(self, part: Part) -> PreparedPart:
        """Write a part's manifest and cuts, unless neither they nor their inputs have changed."""
        paths = self._folder / f"{part.name}.json", self._folder / f"cuts_{part.name}.jsonl.gz"
        inputs = _digest_inputs(part)
        with contextlib.suppress(KeyError, TypeError, msgspec.ValidationError):
            earlier = self._state[part.name]
            kept, now = _restore_part(earlier["part"], part), list(map(_read_size_and_time, paths))
            is_unchanged = (earlier["inputs"], earlier["outputs"]) == (inputs, now)
            # A part without bad rows is the same whether or not they would have been skipped.
            if is_unchanged and (self._skip_bad or kept.utterances == len(part.pairs)):
                return replace(kept, manifest=str(paths[0]), cuts=str(paths[1]), up_to_date=True)
        prepared = self._write(part, *paths)
        if prepared.manifest:
            # A file keeps its size and time when it takes its real name.
            stamps = [_read_size_and_time(self._outputs.staged(path)) for path in paths]
            self._state[part.name] = {"inputs": inputs, "outputs": stamps, "part": asdict(prepared)}
            self._changed = True
        return prepared

    def finish(self) -> None:
        if self._changed:
            self._outputs.write(self._folder / _STATE_FILE, json.dumps(self._state).encode())

    def _write(self, part: Part, manifest: Path, cuts: Path) -> PreparedPart:
        empty = PreparedPart(
            name=part.name,
            manifest=None,
            cuts=None,
            utterances=0,
            hours=0.0,
            speakers=0,
            without_text=tuple(part.without_text),
            without_audio=_list_unmatched_transcripts(part),
            warnings=_list_scan_warnings(part),
        )
        if not len(part.pairs):
            self._outputs.supersede([manifest, cuts])
            return empty
        ledger = Ledger(skip_bad=self._skip_bad)
        ledger.rows = len(part.pairs)
        blocks = run_pass(
            functools.partial(encode_task, part.is_transcribed),
            split_into_tasks(_make_utterances(part, ledger), decoding=False),
            ledger,
            jobs=self._jobs,
            title=part.name,
            total=len(part.pairs),
        )
        count, seconds, speakers = 0, 0.0, set()
        with self._outputs.open(manifest) as rows_file, self._outputs.open(cuts) as cuts_file:
            for block in blocks:
                rows_file.write(block.rows)
                cuts_file.write(block.cuts)
                count += len(block.durations)
                seconds = functools.reduce(operator.add, block.durations, seconds)
                speakers |= block.speakers
        return replace(
            empty,
            manifest=str(manifest),
            cuts=str(cuts),
            utterances=count,
            hours=ledger.close(count, seconds).hours,
            speakers=len(speakers - {None}),
            warnings=(*empty.warnings, *ledger.warnings()),
        )


def _make_utterances(part: Part, ledger: Ledger) -> Iterator[Utterance]:
    """Make an utterance of each pair. A whole file has 0 seconds until its audio is inspected."""
    options, ids = ReadOptions(), IdRegistry()
    # Where each text has a file of its own, there are as many sources as rows.
    first_source = Source("", options)
    find_source = functools.lru_cache(1)(lambda path: replace(first_source, path=path))
    for pairs in split_into_blocks(part.pairs, _BLOCK_ROWS):
        utterances = []
        for path, transcript in pairs:
            try:
                utterances.append(_make_utterance(path, transcript, find_source(transcript.source)))
            except RowError as error:
                ledger.add(Problem(error.kind, transcript.source, transcript.line, error.message))
        names = ids.claim([utterance.id for utterance in utterances])
        for utterance, name in zip(utterances, names, strict=True):
            yield utterance if name == utterance.id else msgspec.structs.replace(utterance, id=name)


def _make_utterance(path: str, transcript: Transcript, source: Source) -> Utterance:
    if not path.isascii() and path.encode(errors="replace").decode() != path:
        raise RowError("bad_encoding", f"the name of {path} is not UTF-8; rename the file")
    row = {"audio_filepath": path, "duration": 0.0, "text": transcript.text, **transcript.fields}
    return parse_nemo_row(row, source, transcript.line)


def _list_unmatched_transcripts(part: Part) -> tuple[str, ...]:
    return tuple(f"{text.source}:{text.line}: {text.key}" for text in part.without_audio)


def _list_scan_warnings(part: Part) -> tuple[Notice, ...]:
    """Warn of the recordings and transcripts that have no partner, and of all that the scan met."""
    warnings = []
    if recordings := part.without_text:
        title = f"{part.name}: left out {counted(len(recordings), 'recording')} without text"
        warnings.append(Notice("without_text", _format_listing(title, recordings)))
    if texts := _list_unmatched_transcripts(part):
        title = f"{part.name}: left out {counted(len(texts), 'transcript')} without a recording"
        warnings.append(Notice("without_audio", _format_listing(title, texts)))
    if len(part.pairs) and not any(transcript.text for _, transcript in part.pairs):
        message = (
            f"{part.name}: no row has text, which suits only noise and statistics. "
            "If there are transcripts, the folder recipe takes their table as --transcripts."
        )
        warnings.append(Notice("no_text", message))
    return (*warnings, *part.warnings)


def _restore_part(stored: object, part: Part) -> PreparedPart:
    """Read a stored part back. Its warnings about the audio, not read again, share one code."""
    codes: dict[str, str] = {warning: warning.code for warning in _list_scan_warnings(part)}

    def restore_notice(_type: type, text: str) -> Notice:
        return Notice(codes.get(text, "from_earlier_run"), text)

    return msgspec.convert(stored, PreparedPart, dec_hook=restore_notice)


def _format_listing(title: str, items: Sequence[str]) -> str:
    lines = [f"{title}:", *map(escape_control_codes, items[:LISTED])]
    if len(items) > LISTED:
        lines.append(f"... and {len(items) - LISTED:,} more, which --json lists")
    return "\n  ".join(lines)


def _digest_inputs(part: Part) -> str:
    digest = hashlib.sha256(
        ascii((__version__, _AUDIO_RULES, part.without_text, part.warnings)).encode()
    )
    if not part.is_transcribed:
        digest.update(b"no text, and so no supervisions")
    unpaired = (("", transcript) for transcript in part.without_audio)
    for pairs in split_into_blocks(itertools.chain(part.pairs, unpaired), _BLOCK_ROWS):
        stamped = [(path, _read_size_and_time(path), transcript) for path, transcript in pairs]
        try:
            digest.update(msgspec.json.encode(stamped))
        except UnicodeEncodeError:  # A file's name is not UTF-8.
            digest.update(ascii(stamped).encode())
    return digest.hexdigest()


def _read_size_and_time(path: str | Path) -> list[int] | None:
    try:
        return list(storage.take_fingerprint(path).size_and_time)
    except OSError:
        return None


def _read_state(path: Path) -> dict[str, Any]:
    """Read what the last run saw. It only saves time, so a damaged file counts as empty."""
    try:
        return msgspec.json.decode(storage.read_bytes(path), type=dict)
    except (OSError, msgspec.DecodeError):
        return {}
