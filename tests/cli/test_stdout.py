"""Real processes whose stdout cannot be written."""

import os
import resource
import subprocess

import pytest

from tests.helpers import python, row, start, write_rows

CHECK = ["check", "m.json", "--no-audio"]
needs_full_device = pytest.mark.skipif(not os.path.exists("/dev/full"), reason="no /dev/full")


@pytest.fixture(autouse=True)
def manifest(in_empty_folder, monkeypatch):
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    write_rows("m.json", [row()])


def run_asrdata(arguments, *python_options, **settings):
    """Give the exit code and the lines of stderr."""
    command = *python_options, "-m", "asrdata", *arguments
    with start(*command, stderr=subprocess.PIPE, text=True, **settings) as process:
        errors = process.stderr.read()
    return process.returncode, errors.splitlines()


@needs_full_device
@pytest.mark.parametrize("arguments", [[*CHECK, "--json"], CHECK, ["--help"]], ids=" ".join)
def test_a_full_disk_is_one_clear_error(arguments):
    with open("/dev/full", "w") as full:
        code, errors = run_asrdata(arguments, stdout=full)
    assert code == 1
    assert len(errors) == 1
    assert "Cannot write the result to stdout: No space left on device" in errors[0]


@needs_full_device
def test_a_full_disk_hides_neither_the_commands_own_error_nor_its_exit_code():
    with open("/dev/full", "w") as full:
        code, errors = run_asrdata(["check", "gone.json", "--json"], stdout=full)
    assert code == 2
    assert len(errors) == 2
    assert "Cannot open gone.json" in errors[0]
    assert "Cannot write the result to stdout" in errors[1]


def test_a_result_that_is_cut_short_is_an_error_also_without_buffering():
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (50, 50))

    with open("result.json", "w") as file:
        code, errors = run_asrdata(
            [*CHECK, "--json"], "-u", stdout=file, preexec_fn=limit_file_size
        )
    assert code == 1
    assert "Cannot write the result to stdout: File too large" in errors[0]


def test_a_closed_stdout_does_not_lose_the_result_silently():
    code, errors = run_asrdata([*CHECK, "--json"], preexec_fn=lambda: os.close(1))
    assert code == 1
    assert errors == ["error: Cannot write the result to stdout: it is closed."]


def test_a_reader_that_has_left_needs_no_message():
    reading_end, writing_end = os.pipe()
    os.close(reading_end)
    code, errors = run_asrdata([*CHECK, "--json"], stdout=writing_end)
    os.close(writing_end)
    assert code == 1
    assert errors == []


def test_a_terminal_still_gets_colors():
    code = "import pty, sys; pty.spawn([sys.executable, '-m', 'asrdata', *sys.argv[1:]])"
    shown = python("-c", code, "check", "m.json", "--quiet", env={"TERM": "xterm", "NO_COLOR": ""})
    assert "\x1b[" in shown.stdout


def test_text_that_stdout_cannot_encode_is_escaped():
    write_rows("m.json", [row("你好.wav")])
    ran = python("-m", "asrdata", "check", "m.json", env={"PYTHONIOENCODING": "latin-1"})
    assert "\\u4f60\\u597d.wav" in ran.stdout
