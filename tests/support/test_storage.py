import io
import os
import subprocess
import sys
import zipfile

import numpy as np
import pytest

from fastsoftmax.support.storage import load_arrays, replacing, save_arrays


def test_arrays_come_back_from_exactly_the_path_given(tmp_path):
    save_arrays(tmp_path / "state", {"steps": 3, "velocity": np.eye(2, dtype=np.float32)})
    arrays = load_arrays(tmp_path / "state")
    assert arrays["steps"] == 3
    np.testing.assert_array_equal(arrays["velocity"], np.eye(2, dtype=np.float32), strict=True)


@pytest.mark.parametrize("failure", [OSError("No space left on device"), KeyboardInterrupt()])
def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path, monkeypatch, failure):
    def fail(file, **arrays):
        file.write(b"half")
        raise failure

    path = tmp_path / "state"
    path.write_text("old")
    monkeypatch.setattr(np, "savez", fail)
    with pytest.raises(type(failure)):
        save_arrays(path, {"a": 1})
    assert (path.read_text(), list(tmp_path.iterdir())) == ("old", [path])


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX files")
def test_replacing_keeps_links_and_permissions(tmp_path):
    path, link = tmp_path / "file", tmp_path / "link"
    path.touch(0o600)
    link.symlink_to(path)
    with replacing(link) as file:
        file.write(b"new")
    assert (link.is_symlink(), path.read_text(), path.stat().st_mode & 0o777) == (True, "new", 0o600)


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX files")
def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with os.fdopen(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        with replacing(pipe) as file:
            file.write(b"new")
        assert reader.read() == b"new"


def test_a_missing_folder_is_reported_under_the_name_given(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"absent\W+state"):
        save_arrays(tmp_path / "absent/state", {"a": 1})


def test_pickle_is_neither_written_nor_read(tmp_path):
    objects = np.array([{}])
    with pytest.raises(TypeError, match="pickle"):
        save_arrays(tmp_path / "a.npz", {"a": objects})
    np.savez(tmp_path / "a.npz", a=objects)
    with pytest.raises(ValueError, match="pickle"):
        load_arrays(tmp_path / "a.npz")


@pytest.mark.parametrize("dtype", ["<f8", "<U0"])
def test_a_header_that_claims_an_absurd_shape_is_refused(tmp_path, dtype):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": dtype, "fortran_order": False, "shape": (10**15,)})
    with zipfile.ZipFile(tmp_path / "a.npz", "w") as archive:
        archive.writestr("a.npy", header.getvalue())
    with pytest.raises(ValueError, match="claims shape"):
        load_arrays(tmp_path / "a.npz")


def test_an_archive_that_unpacks_to_far_more_than_its_size_is_refused(tmp_path):
    np.savez_compressed(tmp_path / "a.npz", a=np.zeros(80 << 20, np.uint8))
    with pytest.raises(ValueError, match="claim to hold"):
        load_arrays(tmp_path / "a.npz")


def test_a_save_clears_dead_drafts_and_leaves_live_ones(tmp_path):
    code = f"""
import os
from fastsoftmax.support.storage import replacing
with replacing({str(tmp_path / "killed")!r}) as file:
    file.write(b"half"), file.flush(), os._exit(0)
"""
    subprocess.run([sys.executable, "-c", code], check=True)
    (dead,) = tmp_path.iterdir()
    with replacing(tmp_path / "slow") as slow:
        slow.write(b"slow"), slow.flush()
        assert not dead.exists()
        with replacing(tmp_path / "quick") as quick:
            quick.write(b"quick")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"slow": "slow", "quick": "quick"}
