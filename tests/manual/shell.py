"""Running the manual's shell examples in a real bash."""

import contextlib
import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from tests.helpers import ROOT
from tests.manual.blocks import Command, is_output_shown

HERE = Path(__file__).parent
# asrdata imports these only when a command gets to them.
LATE_IMPORTS = (
    *("asrdata.diagnostics.oom.step_runner", "asrdata.reports.views", "hydra", "lhotse.dataset"),
    *("pyarrow.parquet", "rich.table", "torch._dynamo"),
)
# An example finds no other program, so it can neither install nor fetch anything.
PROGRAMS = """
    awk basename bash cat cmp cp cut diff dirname du find grep gzip head ln ls mkdir mv paste rm sed
    seq sh sort tail tar tee touch tr uniq wc xargs zcat
"""
# Other targets would install, download, or start these tests again.
MAKE_SCRIPT = """
case "$*" in
    prepare-*CORPUS=* | report-* | stats-* | icefall-*) ;;
    *) echo "An example may not run make $*. Mark its block as 'not run'." >&2; exit 127 ;;
esac
exec {make} --file {makefile} --assume-old install ASRDATA=asrdata "$@"
"""


@dataclass(frozen=True)
class Outcome:
    command: Command
    code: int
    output: str

    @property
    def is_as_shown(self):
        shown = self.command.shown
        has_output = shown is None or is_output_shown(shown, self.output)
        return self.code == self.command.code and has_output

    def __str__(self):
        verdict = "as shown" if self.is_as_shown else "NOT AS SHOWN"
        heading = f"{self.command.place}: exits with {self.code}, {verdict}"
        return f"--- {heading}\n$ {self.command.text}{self.output}"


@contextlib.contextmanager
def open_shell(python=sys.executable, imports=LATE_IMPORTS):
    """Yield a function that runs blocks in the current folder.

    Their `asrdata` runs in `python`, which has imported the modules in `imports` beforehand.
    """
    # A socket's path has to be short, which pytest's folders are not.
    with tempfile.TemporaryDirectory() as folder:
        programs, address = Path(folder, "bin"), Path(folder, "socket")
        _write_programs(programs, python, address)
        environment = {
            **os.environ,
            "PATH": str(programs),
            "PYTHONPATH": os.pathsep.join([str(HERE / "offline"), str(ROOT)]),
            "HF_HUB_OFFLINE": "1",
            "OMP_NUM_THREADS": "1",  # Threads would not survive the fork.
        }
        for name in "MAKEFLAGS", "MAKELEVEL", "ARGS", "OUT", "CORPUS":  # These are `make test`'s.
            environment.pop(name, None)
        with _start_server([python, HERE / "warm_server.py", address, *imports], environment):
            yield lambda blocks: _run_blocks(blocks, environment)


def _write_programs(folder, python, address):
    folder.mkdir()
    for name in PROGRAMS.split():
        (folder / name).symlink_to(shutil.which(name))
    client = [python, "-I", "-S", HERE / "warm_client.py", address]
    scripts = {
        "asrdata": f'exec {_quote(*client)} "$@"',
        "python": f'exec {_quote(python)} "$@"',
        "make": MAKE_SCRIPT.format(
            make=_quote(shutil.which("make")), makefile=_quote(ROOT / "Makefile")
        ),
    }
    for name, script in scripts.items():
        (folder / name).write_text(f"#!/bin/sh\n{script}\n")
        (folder / name).chmod(0o755)


def _quote(*words):
    return shlex.join(map(str, words))


@contextlib.contextmanager
def _start_server(command, environment):
    with subprocess.Popen(
        command,
        env=environment,
        stdout=subprocess.PIPE,
        start_new_session=True,
    ) as server:
        try:
            assert b"ready\n" in server.stdout  # NeMo logs to stdout as it is imported.
            yield
        finally:
            os.killpg(server.pid, signal.SIGKILL)


def _run_blocks(blocks, environment):
    """Write the blocks that are files and run the others, in order and in one bash."""
    with tempfile.TemporaryDirectory() as folder:
        script, commands = ["set -o pipefail"], []
        for block in blocks:
            if path := block.marks.get("file"):
                script.append(f"mkdir -p {_quote(Path(path).parent)}")
                script.append(f"printf %s {_quote(block.text)} > {_quote(path)}")
                continue
            for command in block.commands:
                script.append(_record_command(command, Path(folder, str(len(commands)))))
                commands.append(command)
        subprocess.run(
            ["bash", "-c", "\n".join(script)],
            env={**environment, "HOME": os.getcwd(), "ASRDATA_CACHE_DIR": f"{folder}/cache"},
            stdin=subprocess.DEVNULL,
            check=True,
        )
        return [
            _read_outcome(command, Path(folder, str(number)))
            for number, command in enumerate(commands)
        ]


def _record_command(command, record):
    """Make the lines that save a command's output and code, and keep `$?` for the next one."""
    return (
        '(exit "${_code:-0}")\n'
        f"{{ {command.text}}} > {_quote(record.with_suffix('.out'))} 2>&1\n"
        f"_code=$?; echo $_code > {_quote(record.with_suffix('.code'))}"
    )


def _read_outcome(command, record):
    code = int(record.with_suffix(".code").read_text())
    return Outcome(command, code, record.with_suffix(".out").read_text("utf-8"))


def select_blocks(blocks, available=()):
    """Select the files, and the shell examples that can run with what is `available`."""
    return [
        block
        for block in blocks
        if (block.is_shell or "file" in block.marks) and block.can_run(available)
    ]
