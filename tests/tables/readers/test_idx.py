import gzip
import tracemalloc

import numpy as np
import pytest
from idx_files import MNIST_NAMES, TYPE_CODES, idx_bytes, idx_header, write_idx_files
from numpy.testing import assert_array_equal

from fastsoftmax.tables.readers import read_data, read_test_split
from fastsoftmax.tables.readers.idx import read_idx

IMAGES = np.arange(256, dtype=np.uint8).reshape(8, 4, 8)
LABELS = np.arange(8, dtype=np.uint8) % 3
ARRAYS = (IMAGES, LABELS, IMAGES[5:], LABELS[5:])

plain_and_gzipped = pytest.mark.parametrize("pack", [bytes, gzip.compress], ids=["plain", "gzip"])


@pytest.fixture
def read_bytes(tmp_path):
    def read(content):
        path = tmp_path / "some-file"
        path.write_bytes(content)
        return read_idx(path)

    return read


@plain_and_gzipped
@pytest.mark.parametrize("dtype", TYPE_CODES)
def test_every_element_type_is_read_in_native_byte_order(read_bytes, pack, dtype):
    array = np.arange(-12, 12).reshape(2, 3, 4).astype(dtype)
    assert_array_equal(read_bytes(pack(idx_bytes(array))), array, strict=True)


def test_a_highly_compressed_file_of_many_chunks_is_read_whole(read_bytes):
    array = np.zeros((5_000, 1_001), np.uint8)
    assert_array_equal(read_bytes(gzip.compress(idx_bytes(array))), array)


@plain_and_gzipped
def test_a_file_cut_at_any_byte_is_refused_by_name(read_bytes, pack):
    content = pack(idx_bytes(IMAGES[:1]))
    for length in range(len(content)):
        with pytest.raises(ValueError, match=r"some-file is (truncated|not an IDX file)"):
            read_bytes(content[:length])


@plain_and_gzipped
@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"<!DOCTYPE html>", "not an IDX file"),
        (b"\0\0\x07\x01\0\0\0\x01\0", "not an IDX file"),
        (idx_header(()), "not an IDX file"),
        (idx_header((0, 28, 28)), "is empty"),
        (idx_bytes(LABELS)[:-1], "is truncated"),
        (idx_bytes(LABELS) + b"\0", "more follow"),
    ],
    ids=["web page", "unknown type", "no axes", "no rows", "short", "long"],
)
def test_malformed_content_is_refused(read_bytes, pack, content, message):
    with pytest.raises(ValueError, match=message):
        read_bytes(pack(content))


def test_a_wrong_gzip_checksum_is_refused(read_bytes):
    content = bytearray(gzip.compress(idx_bytes(IMAGES)))
    content[-8] ^= 1
    with pytest.raises(ValueError, match="damaged"):
        read_bytes(content)


@plain_and_gzipped
@pytest.mark.parametrize("shape", [(1_000_000, 28, 28), (2**32 - 1,) * 3])
def test_an_absurd_size_is_refused_before_allocating(read_bytes, pack, shape):
    content = pack(idx_header(shape) + bytes(100))
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match="more than the file can hold"):
            read_bytes(content)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 1_000_000


@pytest.mark.parametrize(
    "respell",
    [
        str,
        str.upper,
        lambda name: name + ".gz",
        lambda name: name.replace("-idx", ".idx"),
        lambda name: name.replace("-", "_"),
        lambda name: "emnist-letters-" + name.replace("t10k", "test") + ".gz",
    ],
)
def test_the_usual_names_give_flat_pixels_divided_by_255(tmp_path, respell):
    write_idx_files(tmp_path, ARRAYS, map(respell, MNIST_NAMES))
    train, test = read_data(tmp_path), read_test_split(tmp_path)
    pixels = IMAGES.reshape(8, 32).astype(np.float32) / 255
    for data, first in ((train, 0), (test, 5)):
        assert_array_equal(data.X, pixels[first:], strict=True)
        assert_array_equal(data.y, LABELS[first:], strict=True)


def test_images_that_are_not_bytes_keep_their_values(tmp_path):
    train = read_data(write_idx_files(tmp_path, [IMAGES.astype(np.float32), LABELS]))
    assert_array_equal(train.X, IMAGES.reshape(8, 32))


def test_the_test_pair_is_optional(tmp_path):
    assert read_test_split(write_idx_files(tmp_path, ARRAYS[:2])) is None


def test_gzipped_copies_and_unrelated_entries_are_ignored(tmp_path):
    write_idx_files(tmp_path, ARRAYS[:2])
    for name in ["README", "._train-images-idx3-ubyte", "train-images-idx3-ubyte.gz"]:
        (tmp_path / name).write_text("other")
    (tmp_path / "t10k-images-idx3-ubyte").mkdir()
    assert_array_equal(read_data(tmp_path).y, LABELS)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ([], "no training files"),
        (ARRAYS[:1], "no train labels"),
        (ARRAYS[:3], "no test labels"),
        ([IMAGES, LABELS[:7]], "8 images, but train-labels-idx1-ubyte has 7 labels"),
        ([LABELS, IMAGES], "images need two or more axes"),
        ([IMAGES, IMAGES], "labels need one axis"),
    ],
)
def test_missing_and_mismatched_files_are_explained(tmp_path, arrays, message):
    with pytest.raises(ValueError, match=message):
        read_data(write_idx_files(tmp_path, arrays))


def test_two_data_sets_in_one_folder_are_never_mixed(tmp_path):
    for prefix in ["digits-", "letters-"]:
        write_idx_files(tmp_path, ARRAYS, [prefix + name for name in MNIST_NAMES])
    with pytest.raises(ValueError, match=r"several data sets \(digits-\*, letters-\*\)"):
        read_data(tmp_path)
