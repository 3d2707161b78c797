"""The package installs from an sdist, a wheel and a git URL, and runs outside the checkout."""

import os
import shutil
import subprocess
import sys
import sysconfig
import tarfile
import venv
import zipfile
from importlib.metadata import requires
from pathlib import Path

import pytest

import ascend_ops

ROOT = Path(__file__).parents[2]


def run(*command, cwd):
    done = subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def known_objects(tmp_path, monkeypatch):
    """The checkout's objects, but for one, so that the build must also compile.

    Each is named after the text of its source and its headers, so none hides a missing file.
    """
    (folder := tmp_path / "objects").mkdir()
    for known in (ROOT / os.getenv("ASCEND_OPS_OBJECTS", "build/objects")).glob("*.o"):
        if not known.name.startswith("module-"):
            (folder / known.name).symlink_to(known)
    monkeypatch.setenv("ASCEND_OPS_OBJECTS", str(folder))
    yield
    assert list(folder.glob("module-*.o"))


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """What a clone would hold, with the work tree's changes and none of its build products."""
    folder = tmp_path_factory.mktemp("source")
    listed = run("git", "ls-files", "--cached", "--others", "--exclude-standard", cwd=ROOT)
    for name in listed.splitlines():
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    return folder


@pytest.fixture
def python(tmp_path, known_objects):
    """A new environment that has this one's torch, but not its ascend_ops."""
    folder = tmp_path / "env"
    venv.create(folder)
    packages = Path(sysconfig.get_path("platlib", vars={"platbase": folder}))
    for entry in Path(sysconfig.get_path("platlib")).iterdir():
        if "ascend_ops" not in entry.name:
            (packages / entry.name).symlink_to(entry)
    return folder / "bin" / "python"


def assert_works(python):
    elsewhere = python.parents[2]
    location = run(python, "-c", "import ascend_ops; print(ascend_ops.__file__)", cwd=elsewhere)
    assert location.startswith(str(python.parents[2]))
    assert "All calls agree" in run(python, "-m", "ascend_ops", "check", cwd=elsewhere)
    assert "--chip" in run(python.with_name("ascend-emulate"), "--help", cwd=elsewhere)


@pytest.mark.slow
def test_a_git_url(source, python, tmp_path):
    clone = shutil.copytree(source, tmp_path / "clone")
    run("git", "init", "-q", cwd=clone)
    run("git", "add", ".", cwd=clone)
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    run("git", *identity, "commit", "-qm", "Snapshot", cwd=clone)
    run(python, "-m", "pip", "install", "--no-deps", f"git+{clone.as_uri()}", cwd=tmp_path)
    assert_works(python)


@pytest.fixture(scope="module")
def sdist(source, tmp_path_factory):
    folder = tmp_path_factory.mktemp("sdist")
    copy = shutil.copytree(source, folder / "source")
    # In isolation it would first install gigabytes of torch, which an sdist does not need.
    options = "--sdist", "--no-isolation", "--outdir", folder
    run(sys.executable, "-m", "build", *options, copy, cwd=folder)
    (file,) = folder.glob("*.tar.gz")
    return file


@pytest.mark.slow
def test_the_sdist_has_the_packages_version_and_no_tests(sdist):
    with tarfile.open(sdist) as archive:
        folders = {Path(name).parts[1] for name in archive.getnames() if "/" in name}

    assert sdist.name == f"ascend_ops-{ascend_ops.__version__}.tar.gz"
    assert {"csrc", "emulator", "meta", "ops"} <= folders and "tests" not in folders


@pytest.mark.slow
def test_the_sdist_by_way_of_a_wheel(sdist, source, python, tmp_path):
    run(python, "-m", "pip", "wheel", "--no-deps", "--no-cache-dir", sdist, cwd=tmp_path)
    (wheel,) = tmp_path.glob("*-abi3-*.whl")
    run(python, "-m", "pip", "install", "--no-deps", wheel, cwd=tmp_path)
    assert_works(python)

    # These are compiled on the user's machine.
    shipped = set(zipfile.ZipFile(wheel).namelist())
    for folder, package in [
        ("emulator", "ascend_emulator"),
        ("csrc/npu", "ascend_ops/npu_sources"),
        ("csrc/builder", "ascend_builder"),
    ]:
        files = (path for path in (source / folder).rglob("*") if path.is_file())
        assert {f"{package}/{path.relative_to(source / folder)}" for path in files} <= shipped


def test_the_only_dependencies_are_torch_numpy_and_packaging():
    needed = [line for line in requires("ascend_ops") if "extra ==" not in line]
    assert [line.partition(">")[0] for line in needed] == ["torch", "numpy", "packaging"]
