"""Real processes that are interrupted, killed, or run out of disk."""

import contextlib
import errno
import itertools
import json
import os
import random
import re
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest

from asrdata.cli import displays
from asrdata.runtime import progress
from tests.helpers import (
    python,
    read_rows,
    row,
    snapshot,
    start,
    wait_until,
    write_audio,
    write_rows,
)

ROWS = [row("a.wav", 25.0, offset=n / 100, speaker=n % 3) for n in range(48)]  # four tasks
RATE = 1000  # Tasks are measured in seconds, so a low rate makes them quick.
FAST = f"--set sample_rate={RATE} --set window_stride=0.1 --set features=2 --jobs 1".split()
RESUMABLE = [
    "stats --by speaker",
    "stats --sample 40",
    "features",
    "features --format ark",
    "features --format lhotse",
]


@pytest.fixture(autouse=True)
def corpus():
    write_audio("a.wav", 30.0, RATE)
    write_rows("m.json", [*ROWS[:3], row("gone.wav"), "{", *ROWS[3:]])


def arguments_of(command):
    return [*command.split(), "m.json", "-o", "out", "--skip-bad", "--json", *FAST]


@pytest.fixture
def interrupt(cli, monkeypatch):
    """Runs a command until its progress display has counted two tasks, and presses Ctrl-C."""

    @contextlib.contextmanager
    def task(title, total, unit):
        tasks = itertools.count(1)
        yield (
            lambda _: (
                title == "Featurizing" and next(tasks) == 2 and signal.raise_signal(signal.SIGINT)
            )
        )

    def run(command):
        with monkeypatch.context() as patch:
            patch.setattr("asrdata.cli.output.LOG_LINES", progress.Display(task, print))
            ran = cli(*arguments_of(command))
        assert (ran.code, "The same command will go on" in ran.err) == (130, True)

    return run


def visible(folder):
    return {name: content for name, content in snapshot(folder).items() if "/." not in f"/{name}"}


def whole_run(cli, command):
    result, files = cli(*arguments_of(command)).json, snapshot("out")
    shutil.rmtree("out")
    return result, files


@pytest.mark.parametrize("command", RESUMABLE)
def test_a_resumed_run_gives_the_same_bytes(cli, interrupt, command):
    whole = whole_run(cli, command)
    interrupt(command)
    assert visible("out") == {}
    for path in Path("out").glob(".*/growing/*"):  # as if it had been killed while writing
        path.write_bytes(path.read_bytes() + b"half a task")
    ran = cli(*arguments_of(command))
    assert "Resuming after" in ran.err
    assert (ran.json, snapshot("out")) == whole


CHANGES = {
    "audio": lambda: write_audio("a.wav", 30.0, RATE, seed=1),
    "text": lambda: Path("m.json").write_text(Path("m.json").read_text().replace("some", "any", 1)),
    "rows": lambda: write_rows("m.json", ROWS[:-1]),
    "repair": lambda: write_audio("gone.wav"),
    "checkpoint": lambda: next(Path("out").glob(".*/checkpoint.json")).write_text("{"),
    "lost data": lambda: os.truncate(next(Path("out").glob(".*/growing/feats.ark")), 5),
    "settings": lambda: None,
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_is_noticed(cli, interrupt, change):
    interrupt("features --format ark" + " --compress" * (change == "settings"))
    CHANGES[change]()
    ran = cli(*arguments_of("features --format ark"))
    assert "Starting again" in ran.err
    files = snapshot("out")
    assert (ran.json, files) == whole_run(cli, "features --format ark")


def test_changed_audio_is_noticed_in_cuts_whose_features_are_a_folder(cli, interrupt):
    assert cli("features", "m.json", "-o", "f", "--format", "lhotse", "--skip-bad", *FAST).code == 0
    write_rows("m.json", read_rows("f/cuts.jsonl.gz"))
    interrupt("stats")
    CHANGES["audio"]()
    assert "their audio have changed" in cli(*arguments_of("stats")).err


def test_a_checkpoint_of_format_1_opens_and_a_later_one_is_refused_and_kept(cli):
    checkpoint = Path("out/.asrdata-resume-stats/checkpoint.json")
    checkpoint.parent.mkdir(parents=True)
    shutil.copy(Path(__file__).with_name("checkpoint_v1.json"), checkpoint)
    assert "have changed since the interrupted run" in cli(*arguments_of("stats")).err
    write_rows(checkpoint, [{"format_version": 2}])
    ran = cli(*arguments_of("stats"))
    assert (ran.code, "format version 2. Upgrade" in ran.err, checkpoint.exists()) == (
        2,
        True,
        True,
    )


# Runs a command whose progress display never returns after the first task.
STALLING_RUN = """
import contextlib, sys, time
from asrdata.cli import output
from asrdata.cli.main import main
from asrdata.runtime import progress

def task(title, total, unit):
    return contextlib.nullcontext(lambda _: time.sleep(600 if title == "Featurizing" else 0))

output.LOG_LINES = progress.Display(task, print)
main(sys.argv[1:])
"""


def test_a_killed_run_resumes_and_holds_its_folder_until_then(cli):
    arguments = arguments_of("features --format ark")
    with start("-c", STALLING_RUN, *arguments) as process:
        try:
            wait_until(Path("out/.asrdata-resume-features/checkpoint.json").exists)
            assert "Another run is writing" in cli(*arguments).err
        finally:
            process.kill()
    assert "Resuming after 13 of 49 rows" in cli(*arguments).err
    assert snapshot("out") == whole_run(cli, "features --format ark")[1]


@pytest.mark.parametrize(
    "command",
    ["features", "features --format ark", "stats", "convert --to kaldi", "convert --to tarred"],
)
def test_a_publication_that_broke_off_is_finished_by_the_next_run(cli, monkeypatch, command):
    arguments = [*command.split(), "m.json", "-o", "out"]
    arguments += [] if "convert" in command else FAST
    write_rows("m.json", [row("a.wav", 2.0, offset=1), row("a.wav", 2.0, offset=2)])
    assert cli(*arguments).code == 0
    expected = snapshot("out")
    shutil.rmtree("out")
    write_rows("old.json", [row("a.wav", 1.0, id="old", offset=5)])
    assert cli(*(word.replace("m.json", "old.json") for word in arguments)).code == 0
    rename, renames = Path.replace, itertools.count()

    def fail_the_second_rename(staged, target):
        is_output = not Path(target).name.startswith((".", "checkpoint"))
        if is_output and next(renames) == 1:
            raise OSError(errno.EIO, "Input/output error")
        return rename(staged, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", fail_the_second_rename)
        assert "Could not finish writing" in cli(*arguments).err
    assert not Path("out/manifest.json").exists()
    assert cli(*arguments).code == 0
    Path("out/old.npy").unlink(missing_ok=True)  # The arrays of other ids stay.
    assert snapshot("out") == expected


WRITERS = [
    "prepare folder recordings -o out",
    *(
        f"convert small.json -o out --to {to} --sample-rate 8000"
        for to in ("tarred", "shar", "kaldi")
    ),
    "convert small.json -o out/cuts.jsonl.gz",
    "check small.json --fix out/m.json --csv out/problems.csv",
    "padding small.json --csv out/buckets.csv",
    "pessimistic small.json -o out",
    "tune small.json -o out",
    "stats small.json -o out",
    "features small.json -o out",
    "features small.json -o out --format ark",
    "report small.json -o out/report.html",
]
# Forks a process for each line, which is quicker than starting one. It answers with the exit code.
RUNNER = """
import json, os, resource, signal, sys, time
import asrdata.extraction.storing, asrdata.frontend.backends.kernel, asrdata.reports.page
from asrdata.cli.main import main

for line in sys.stdin:
    arguments, most_bytes = json.loads(line)
    if not (child := os.fork()):
        os.setsid()
        os.dup2(2, 1)
        resource.setrlimit(resource.RLIMIT_FSIZE, (most_bytes, most_bytes))
        try:
            main(arguments)
        except SystemExit as stop:
            os._exit(stop.code)
    print(child, flush=True)
    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
"""


@pytest.fixture(scope="module")
def runner(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runner")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with start("-c", RUNNER, cwd=folder, text=True, **pipes) as process:

        def run(command, most_bytes=-1, meanwhile=lambda pid: None):
            print(json.dumps([command.split(), most_bytes]), file=process.stdin, flush=True)
            meanwhile(pid := int(process.stdout.readline()))
            code = int(process.stdout.readline())
            with pytest.raises(ProcessLookupError):  # No worker is left in its group.
                os.killpg(pid, 0)
            return code

        yield folder, run


def write_inputs(words, seed):
    shutil.rmtree("recordings", ignore_errors=True)
    for number in range(4):
        write_audio(f"recordings/{number}.wav", 2.0 + seed, seed=seed)
        write_rows(f"recordings/{number}.txt", [words])
    write_rows("small.json", [row(f"recordings/{n}.wav", 2.0 + seed, words) for n in range(4)])


@pytest.mark.xdist_group("runner")
@pytest.mark.parametrize("command", WRITERS)
def test_a_kill_or_a_full_disk_damages_nothing(cli, runner, monkeypatch, command):
    folder, run = runner
    monkeypatch.chdir(folder)
    shutil.rmtree("out", ignore_errors=True)
    write_inputs("old words", seed=0)
    assert cli(*command.split()).code == 0
    old = visible("out")
    write_inputs("the new text", seed=1)
    inputs = snapshot("recordings"), Path("small.json").read_bytes()

    # A limit on the size of files fails a write as a full disk does.
    assert run(command, most_bytes=40) == 1
    assert visible("out") == old
    assert not list(Path("out").rglob("*.partial"))

    def kill(pid):
        wait_until(lambda: not is_running(pid) or is_writing())
        time.sleep(random.Random(command).random() ** 3 / 10)
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)

    run(command, meanwhile=kill)
    after_kill = visible("out")
    assert cli(*command.split()).code == 0
    new = visible("out")
    assert new != old
    assert all(content in (old.get(name), new.get(name)) for name, content in after_kill.items())
    assert set(snapshot("out")) - set(new) <= {"out/.asrdata-prepared"}
    assert (snapshot("recordings"), Path("small.json").read_bytes()) == inputs


def is_writing():
    return any(name.endswith(".partial") or "resume" in name for name in os.listdir("out"))


def is_running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True)
    return state.stdout.strip()[:1] not in ("", "Z")


def test_the_step_of_a_killed_oom_check_does_not_run_on():
    Path("step.py").write_text(
        "import os, time\n"
        "def make(device):\n"
        "    open('pid', 'w').write(f'{os.getpid()}\\n')\n"
        "    time.sleep(600)\n"
    )
    with start(
        "-m", "asrdata", "oom", "m.json", "--skip-bad", "--synthetic", "--step", "step.py:make"
    ) as process:
        try:
            wait_until(lambda: Path("pid").exists() and Path("pid").read_text())
        finally:
            process.kill()
    wait_until(lambda: not is_running(int(Path("pid").read_text())), seconds=20)


def test_a_log_gets_plain_lines_with_a_rate_and_the_time_left(cli, monkeypatch):
    monkeypatch.setattr(displays, "SECONDS_BETWEEN_LINES", 0)
    lines = [line for line in cli(*arguments_of("stats")).err.splitlines() if "Featurizing" in line]
    assert len(lines) == 4
    assert re.fullmatch(r"Featurizing: 13 of 49 rows, [\d,.]+ rows/s, 0:\d\d:\d\d left", lines[0])


def test_a_terminal_gets_a_bar():
    code = "import pty, sys; pty.spawn([sys.executable, '-m', 'asrdata', *sys.argv[1:]])"
    shown = python("-c", code, "check", "m.json", env={"TERM": "xterm"}).stdout
    assert re.search(r"Checking.*━.*49/.* [\d,.]+ rows/s", shown)
