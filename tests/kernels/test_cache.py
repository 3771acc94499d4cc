"""Whose machine code is read, and what its key depends on."""

import os
import sys
import sysconfig
from pathlib import Path

import numba
import pytest

from fastsoftmax.kernels.runtime import cache, numba_internals

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="Windows reports no owners")
as_root = pytest.mark.skipif(
    sys.platform == "win32" or os.geteuid() != 0, reason="only root gives files away"
)
STRANGER = 54321


@pytest.fixture
def file(tmp_path, monkeypatch):
    """A kernel's file, for a package and a shared cache in empty folders."""
    (tmp_path / "kernels").mkdir(0o755)
    monkeypatch.setattr(cache, "KERNELS", tmp_path / "kernels")
    monkeypatch.setattr(cache, "PACKAGED", tmp_path / "kernels" / "machine_code")
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "shared"))
    monkeypatch.setattr(cache, "writable_folder", cache.writable_folder.__wrapped__)
    return cache.CodeFile(cache.platform, "float32")


def saved(file):
    file.save(b"code")
    return file.find()[0]


def make_a_link(path):
    path.symlink_to(path.rename(path.with_name("elsewhere")))


def make_a_pipe(path):
    path.unlink()
    os.mkfifo(path, 0o644)


SPOILERS = [
    pytest.param(lambda path: os.chown(path, STRANGER, -1), id="a stranger's file", marks=as_root),
    pytest.param(lambda path: os.chown(path.parent, STRANGER, -1), id="a stranger's folder", marks=as_root),
    pytest.param(lambda path: path.chmod(0o646), id="a file that all can write"),
    pytest.param(lambda path: path.chmod(0o664), id="a file that a group can write"),
    pytest.param(lambda path: path.parent.chmod(0o777), id="a folder that all can write"),
    pytest.param(lambda path: make_a_link(path.parent), id="a link for a folder"),
    pytest.param(make_a_pipe, id="a pipe"),
]


@pytest.mark.parametrize("spoil", SPOILERS)
@pytest.mark.parametrize("place", ["own", "another installation's", "the wheel's"])
def test_code_that_others_could_have_written_is_not_read(file, spoil, place):
    path = saved(file)
    folder = {"own": path.parent, "the wheel's": cache.PACKAGED}.get(place, path.parents[1] / "fastsoftmax-0")
    path = path.parent.rename(folder) / path.name
    assert file.load() == b"code"
    spoil(path)
    assert file.load() is None


@pytest.mark.parametrize("spoil", SPOILERS)
def test_code_is_still_cached_and_in_one_place(file, spoil):
    spoil(saved(file))
    file.save(b"new")
    folders = set(Path(numba.config.CACHE_DIR).iterdir())
    file.save(b"newer")
    assert file.load() == b"newer"
    assert set(Path(numba.config.CACHE_DIR).iterdir()) == folders


def test_a_file_that_is_swapped_after_its_check_is_not_the_one_read(file, monkeypatch):
    path, is_trusted = saved(file), cache._is_trusted
    inode = path.stat().st_ino

    def swapping(status):
        if status.st_ino == inode:
            path.unlink()
            path.write_bytes(file._seal(b"other") + b"other")
        return is_trusted(status)

    monkeypatch.setattr(cache, "_is_trusted", swapping)
    assert file.load() == b"code"


def test_what_is_saved_is_read_whatever_the_umask(file):
    before = os.umask(0)
    try:
        file.save(b"code")
    finally:
        os.umask(before)
    assert file.load() == b"code"


def test_a_group_that_can_write_the_package_is_trusted(file):
    path = saved(file)
    for each in (cache.KERNELS, path.parent, path):
        each.chmod(0o775)
    assert file.load() == b"code"


def test_free_threading_changes_the_key_without_abiflags(monkeypatch):
    monkeypatch.delattr(sys, "abiflags")
    keys = set()
    for disabled in (0, 1):
        monkeypatch.setitem(sysconfig.get_config_vars(), "Py_GIL_DISABLED", disabled)
        keys.add(cache.platform())
    assert len(keys) == 2


def test_the_key_has_the_system_and_processor_but_not_the_release_of_macos(monkeypatch):
    def key(triple):
        monkeypatch.setattr(numba_internals.hooks().codegen, "magic_tuple", lambda: (triple, "generic", ""))
        return cache.platform()

    assert key("arm64-apple-darwin23.4.0") == key("arm64-apple-darwin24.1.0")
    assert len({key("arm64-apple-darwin23.4.0"), key("x86_64-apple-darwin23.4.0"), key("arm64-linux")}) == 3


def test_saving_removes_the_code_of_modules_that_have_gone(file):
    folder = saved(file).parent
    gone, other = (folder / f"{module}.run.float32.0.0.nbc" for module in ("old.kernels", "drivers.softmax"))
    gone.touch()
    other.touch()
    file.save(b"new")
    assert (gone.exists(), other.exists(), file.load()) == (False, True, b"new")
