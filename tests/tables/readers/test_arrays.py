import io
import zipfile

import numpy as np
import pytest
from idx_files import MNIST_NAMES, write_idx_files
from numpy.testing import assert_array_equal
from scipy import sparse

from fastsoftmax.tables.readers import read_data, read_labels, read_test_split, records, stream_data

IMAGES = np.arange(48, dtype=np.uint8).reshape(4, 3, 4)
X = IMAGES.reshape(4, 12)
LABELS = np.array([0, 1, 0, 2], np.uint8)


def test_npy_is_mapped_and_its_images_are_flattened(tmp_path, monkeypatch):
    monkeypatch.setattr(records, "BLOCK_CELLS", 36)
    np.save(tmp_path / "x.npy", IMAGES)
    data = read_data(tmp_path / "x.npy")
    assert isinstance(data.X, np.memmap)
    assert (data.X.tolist(), data.y, data.image_shape) == (X.tolist(), None, (3, 4))
    assert [block.X.tolist() for block in stream_data(tmp_path / "x.npy")] == [X[:3].tolist(), X[3:].tolist()]


def test_npz_has_labels_and_may_have_a_test_split(tmp_path):
    np.savez(tmp_path / "a.npz", X=X, y=LABELS)
    np.savez_compressed(tmp_path / "b.npz", X=X, y=LABELS, X_test=X[:1], y_test=[b"007"])
    assert_array_equal(read_data(tmp_path / "a.npz").y, LABELS, strict=True)
    assert read_test_split(tmp_path / "a.npz") is None
    test = read_test_split(tmp_path / "b.npz")
    assert (test.X.tolist(), test.y.tolist()) == (X[:1].tolist(), ["007"])


@pytest.mark.parametrize("layout", ["csr", "csc", "coo", "bsr", "dia"])
def test_sparse_npz_becomes_csr(tmp_path, layout):
    sparse.save_npz(tmp_path / "x.npz", sparse.csr_array(X).asformat(layout))
    found = read_data(tmp_path / "x.npz").X
    assert (found.format, found.toarray().tolist()) == ("csr", X.tolist())


def test_an_idx_folder_and_its_files_agree(tmp_path):
    write_idx_files(tmp_path, [IMAGES, LABELS, IMAGES[:1], LABELS[:1]])
    data = read_data(tmp_path)
    assert data.image_shape == (3, 4)
    assert_array_equal(read_data(tmp_path / MNIST_NAMES[0]).X, data.X)
    assert_array_equal(read_labels(tmp_path / MNIST_NAMES[1]).y, data.y)
    assert_array_equal(read_test_split(tmp_path).X, data.X[:1])


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"a": X, "b": X}, "no array named X, only 'a', 'b'"),
        ({"X": X, "y": LABELS[:2]}, "4 rows, but 2 labels"),
        ({"X": X[0]}, "need the shape"),
        ({"X": X * 1j}, "real numbers"),
        ({"X": X, "y": LABELS.astype(object)}, "numbers or text"),
        ({"format": "csr", "shape": [1, 2], "data": [1], "indices": [7], "indptr": [0, 1]}, "indices"),
        ({"format": "coo", "shape": [10**12, 2], "data": [1], "row": [0], "col": [0]}, "claims .* rows"),
    ],
)
def test_a_faulty_npz_is_named(tmp_path, arrays, message):
    np.savez(tmp_path / "x.npz", **arrays)
    with pytest.raises(ValueError, match=f"x.npz.*{message}"):
        read_data(tmp_path / "x.npz")


@pytest.mark.parametrize("rows", [10**9, 2**62])
def test_a_header_that_claims_more_than_the_file_holds_is_refused(tmp_path, rows):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f8", "fortran_order": False, "shape": (rows, 8)})
    (tmp_path / "x.npy").write_bytes(header.getvalue())
    with zipfile.ZipFile(tmp_path / "x.npz", "w") as archive:
        archive.writestr("X.npy", header.getvalue())
    with pytest.raises(ValueError, match="truncated"):
        read_data(tmp_path / "x.npy")
    with pytest.raises(ValueError, match="claims shape"):
        read_data(tmp_path / "x.npz")


@pytest.mark.parametrize(
    ("options", "message"), [({"drop": ["1"]}, "not a table"), ({"features": 5}, "but the model has 5")]
)
def test_options_that_do_not_fit_an_array_are_refused(tmp_path, options, message):
    np.save(tmp_path / "x.npy", X)
    with pytest.raises(ValueError, match=message):
        read_data(tmp_path / "x.npy", **options)
