import numpy as np
import pytest
from idx_files import write_idx_files
from scipy import sparse

from fastsoftmax.tables.readers import read_data, read_labels, read_test_split, stream_data


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("path", [".", "x-*.npy", "**/*.npy"])
def test_shards_come_in_natural_order(tmp_path, path):
    for number in (10, 2, 1):
        np.save(f"x-{number}.npy", [[number]])
    for name in ("._x-1.npy", "README"):
        (tmp_path / name).touch()
    assert [shard.name for shard in read_data(path).X] == ["x-1.npy", "x-2.npy", "x-10.npy"]
    assert [block.X.item() for block in stream_data(path)] == [1, 2, 10]
    assert read_labels("x-*").y.tolist() == [1, 2, 10]
    assert read_test_split(path) is None


def test_a_file_with_a_wildcard_in_its_name_is_no_glob():
    np.save("x[1].npy", [[5]])
    np.save("x1.npy", [[6]])
    assert read_data("x[1].npy").X.item() == 5


def test_an_idx_folder_stays_one_beside_arrays(tmp_path):
    write_idx_files(tmp_path, [np.zeros((2, 3, 3), np.uint8), np.arange(2, dtype=np.uint8)])
    np.save("x.npy", [[1]])
    assert read_data(tmp_path).X.shape == (2, 9)


@pytest.mark.parametrize(
    ("path", "message"),
    [
        (".", "both a.npy and b.npz"),
        ("[ac]*", r"matches c\.csv"),
        ("b*", r"b\.npz is dense"),
        ("[ad].npy", r"d\.npy has 3 features"),
        ("e*", r"e\.npy is damaged"),
        ("f*", r"f\.npy does not exist"),
        ("g*", "no training files"),
    ],
)
def test_a_faulty_shard_is_named(tmp_path, path, message):
    np.save("a.npy", np.eye(2))
    np.savez("b.npz", X=np.eye(2))
    (tmp_path / "c.csv").touch()
    np.save("d.npy", np.eye(3))
    (tmp_path / "e.npy").touch()
    (tmp_path / "f.npy").symlink_to("absent")
    with pytest.raises(ValueError, match=message):
        list(stream_data(path, features=2))


def test_sparse_shards_stay_sparse():
    sparse.save_npz("x.npz", sparse.csr_array(np.eye(2)))
    assert [block.X.format for block in stream_data(".")] == ["csr"]


def test_label_shards_of_text_and_of_numbers_are_not_mixed():
    np.save("y-1.npy", [1.0])
    np.save("y-2.npy", ["1"])
    with pytest.raises(ValueError, match=r"y-2\.npy has labels as text, but y-1\.npy has numbers"):
        read_labels(".")
