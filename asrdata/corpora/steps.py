"""Steps that make files of other files, and are done again only when either have changed."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec

from asrdata.data.formats.json_lines import read_our_first_row
from asrdata.errors import Notice
from asrdata.runtime import storage
from asrdata.runtime.outputs import Outputs

_STATE_FILE = ".asrdata-steps"

Stamp = tuple[int, int]  # a file's size and time of modification


@dataclass(frozen=True)
class Made:
    """What a step says of its work."""

    rows: int
    warnings: tuple[Notice, ...] = ()
    has_skipped: bool = False  # It left out bad rows.


@dataclass(frozen=True, kw_only=True)
class Step:
    """Some work, with the files that it reads and writes."""

    inputs: Sequence[Path]
    outputs: Sequence[Path]  # `make` stages them. The first one names the step.
    make: Callable[[Outputs], Made]
    # Files that `make` publishes by itself. The step is done again if they are gone.
    side_outputs: Sequence[Path] = ()
    skip_bad: bool = False  # If not, outputs that lack bad rows are out of date.


@dataclass(frozen=True)
class StepRecord:
    """What became of a step in this run."""

    files: tuple[str, ...]
    rows: int
    warnings: tuple[Notice, ...]
    up_to_date: bool  # nothing had changed since the last run


class _Done(msgspec.Struct):
    """A finished step, as the state file holds it."""

    inputs: str  # a digest
    outputs: dict[str, Stamp | None]  # by their paths in the folder
    rows: int
    warnings: list[tuple[str, str]]  # codes and texts
    has_skipped: bool


class StepRunner:
    """Locks a folder, does steps in it, and remembers there what each was made from."""

    def __init__(self, folder: Path, outputs: Outputs) -> None:
        self._folder, self._outputs = folder, outputs
        outputs.claim_folder(folder, self._is_our_file)
        self._state = _read_state(folder / _STATE_FILE)

    def run(self, steps: Sequence[Step]) -> tuple[StepRecord, ...]:
        """Do the steps in order. Each is published as it ends, so an interruption keeps it."""
        for step in steps:  # A file that is in the way should not cost hours of earlier steps.
            for path in step.outputs:
                self._outputs.check(path)
        return tuple(map(self._run_step, steps))

    def _run_step(self, step: Step) -> StepRecord:
        name, inputs = self._name_file(step.outputs[0]), self._digest_inputs(step)
        done = self._state.get(name)
        stamps = self._stamp_files([*step.outputs, *step.side_outputs])
        is_up_to_date = bool(done and done.inputs == inputs and done.outputs == stamps)
        if done and done.has_skipped and not step.skip_bad:
            is_up_to_date = False
        if done is None or not is_up_to_date:
            done = self._make(step, inputs)
            state = {**self._state, name: done}
            self._outputs.write(self._folder / _STATE_FILE, msgspec.json.encode(state))
            self._outputs.publish()
            self._state = state  # Until now, the earlier one told which files may be replaced.
        warnings = tuple(Notice(code, text) for code, text in done.warnings)
        return StepRecord(tuple(map(str, step.outputs)), done.rows, warnings, is_up_to_date)

    def _make(self, step: Step, inputs: str) -> _Done:
        made = step.make(self._outputs)
        stamps = self._stamp_files(step.side_outputs)
        for path in step.outputs:  # A file keeps its size and time when it takes its real name.
            stamps[self._name_file(path)] = _take_stamp(self._outputs.staged(path))
        warnings = [(warning.code, str(warning)) for warning in made.warnings]
        return _Done(inputs, stamps, made.rows, warnings, made.has_skipped)

    def _digest_inputs(self, step: Step) -> str:
        # Outputs hold absolute paths, so a folder that has moved is out of date.
        place = str(self._outputs.absolute(self._folder).resolve())
        described = ascii((place, self._stamp_files(step.inputs)))
        return hashlib.sha256(described.encode()).hexdigest()

    def _stamp_files(self, paths: Sequence[Path]) -> dict[str, Stamp | None]:
        return {self._name_file(path): _take_stamp(path) for path in paths}

    def _name_file(self, path: Path) -> str:
        absolute = self._outputs.absolute
        return absolute(path).relative_to(absolute(self._folder)).as_posix()

    def _is_our_file(self, path: Path) -> bool:
        if path.name == _STATE_FILE:
            return True
        name, stamp = self._name_file(path), _take_stamp(path)
        is_recorded = any(done.outputs.get(name) == stamp for done in self._state.values())
        return is_recorded or bool(read_our_first_row(path))


def _take_stamp(path: Path) -> Stamp | None:
    try:
        return storage.take_fingerprint(path).size_and_time
    except OSError:
        return None


def _read_state(path: Path) -> dict[str, _Done]:
    """Read what earlier runs did. It only saves time, so a damaged file counts as empty."""
    try:
        return msgspec.json.decode(storage.read_bytes(path), type=dict[str, _Done])
    except (OSError, msgspec.DecodeError):
        return {}
