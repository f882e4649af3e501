"""The package as people get it. The slow tests are those of `make test-installation`."""

import email
import json
import os
import shutil
import sys
import zipfile
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from tests.helpers import ROOT, python, row, write_rows
from tests.installing import copy_sources, run


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """A folder with the sdist, and the wheel that is built from it."""
    folder = copy_sources(tmp_path_factory.mktemp("built"))
    run(sys.executable, "-m", "build", "--no-isolation", folder)
    return folder / "dist"


def test_the_wheel_has_every_file_of_the_package_and_the_licence(built):
    names = set(zipfile.ZipFile(next(built.glob("*.whl"))).namelist())
    files = (path for path in (ROOT / "asrdata").rglob("*") if "__pycache__" not in path.parts)
    expected = {str(path.relative_to(ROOT)) for path in files if path.is_file()}
    assert "asrdata/py.typed" in expected <= names
    assert any(name.endswith("/LICENSE") for name in names)


def read_requirements(built, extra=""):
    """Return the versions that the wheel allows of each package that it installs, by name."""
    with zipfile.ZipFile(next(built.glob("*.whl"))) as wheel:
        (path,) = (name for name in wheel.namelist() if name.endswith("/METADATA"))
        metadata = email.message_from_bytes(wheel.read(path))
    return {
        requirement.name: requirement.specifier
        for requirement in map(Requirement, metadata.get_all("Requires-Dist"))
        if requirement.marker is None or requirement.marker.evaluate({"extra": extra})
    }


def test_only_extras_install_torchaudio(built):
    assert [name for name in read_requirements(built) if name.startswith("torch")] == ["torch"]
    assert "torchaudio" in read_requirements(built, "torchaudio")
    assert "torchaudio" in read_requirements(built, "dev")


def test_every_requirement_has_a_lower_bound_and_no_other(built):
    requirements = read_requirements(built)
    assert len(requirements) > 10
    for name, versions in requirements.items():
        assert [bound.operator for bound in versions] == [">="], name


@pytest.mark.parametrize(
    ("name", "version"),
    [
        ("pandas", "2.0.3"),  # --csv needs DataFrame.map.
        ("lhotse", "1.30.0"),  # Its samplers fail beside a new torch.
        ("lhotse", "1.32.2"),  # It needs smart_open to load some of the cuts that we write.
        ("soundfile", "0.12.1"),  # Its libsndfile does not notice that an Ogg file is cut.
    ],
)
def test_releases_that_are_known_to_fail_are_not_allowed(built, name, version):
    assert version not in read_requirements(built)[name]


def test_the_shell_completes_commands_and_values():
    for words, expected in (
        ("asrdata pes", "pessimistic"),
        ("asrdata stats --preset whi", "whisper"),
    ):
        shell = {"COMP_WORDS": words, "COMP_CWORD": str(words.count(" "))}
        offered = python("-m", "asrdata", env={"_ASRDATA_COMPLETE": "bash_complete", **shell})
        assert offered.stdout == f"plain,{expected}\n"


@pytest.mark.parametrize(
    ("module", "command", "package"),
    [
        ("distributed", "check --scheduler tcp://127.0.0.1:1", "'dask[distributed]'"),
        ("lilcom", "features -o out --format lhotse --compress", "lilcom"),
        ("nvidia", "compare --a nemo --b dali:nemo", "nvidia-dali-cuda"),
        ("tokenizers", "padding --tokenizer tokenizer.json", "tokenizers"),
    ],
)
def test_a_missing_extra_names_its_install_command(cli, monkeypatch, module, command, package):
    import torch  # noqa: F401 (It must not miss its own NVIDIA packages.)

    monkeypatch.setitem(sys.modules, module, None)
    Path("tokenizer.json").write_text("{}")
    ran = cli(*command.split(), write_rows("m.json", [row()]))
    assert (ran.code, f"pip install {package}" in ran.err) == (2, True)


@pytest.fixture
def install():
    def into_new_environment(what, beside=""):
        run(sys.executable, "-m", "venv", "env")
        if beside:
            run("env/bin/pip", "install", "--quiet", *beside.split())
        run("env/bin/pip", "install", "--quiet", what)
        return Path("env/bin/asrdata").absolute()

    yield into_new_environment
    run("chmod", "-R", "u+w", ".")
    shutil.rmtree("env", ignore_errors=True)  # It takes gigabytes.


@pytest.mark.installation
@pytest.mark.parametrize("form", ["*.tar.gz", "git"])
def test_the_demo_runs_in_a_new_environment(built, install, form):
    program = install(f"git+{ROOT.as_uri()}" if form == "git" else next(built.glob(form)))
    assert json.loads(run(program, "demo", "--json"))["oom"]["fits"]
    # Lhotse resamples in another way without torchaudio.
    cuts = "asrdata.read_cuts('data/demo/train-synthetic.json', sample_rate=8000)"
    run("env/bin/python", "-c", f"import asrdata; next(iter({cuts})).load_audio()")


@pytest.mark.installation
def test_the_demo_runs_from_a_read_only_wheel_without_a_home(built, install):
    program = install(next(built.glob("*.whl")))
    run("chmod", "-R", "a-w", "env")
    # Root heeds permissions only once it has given up its capabilities.
    prefix = ["setpriv", "--inh-caps=-all", "--bounding-set=-all"] * (os.getuid() == 0)
    nowhere = dict.fromkeys(["HOME", "XDG_CACHE_HOME"], str(program.parent))
    assert json.loads(run(*prefix, program, "demo", "--json", **nowhere))["oom"]["fits"]
    assert not list(Path("env").rglob("*.nbi"))


@pytest.mark.installation
def test_the_demo_runs_beside_a_cpu_only_torch(built, install):
    if not (cpu_torch := os.environ.get("CPU_TORCH")):
        pytest.skip("set CPU_TORCH to pip's arguments for a CPU-only torch")
    program = install(next(built.glob("*.whl")), beside=cpu_torch)
    assert run("env/bin/python", "-c", "import torch; print(torch.version.cuda)") == "None\n"
    result = json.loads(run(program, "demo", "--json"))
    assert result["stats"]["utterances"] == 240
    assert result["oom"]["fits"]
    assert "plain torch" in result["warnings"][0]
