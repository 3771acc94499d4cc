import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal

from fastsoftmax.tables.readers import read_data, read_labels, stream_data, typed

VECTORS = [[1, 2], [3, 4], [5, 6]]
LABELS = ["007", "NA", "007"]


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.setattr(typed, "BLOCK_CELLS", 4)

    def write(**columns):
        pq.write_table(pa.table(columns), tmp_path / "table.parquet", row_group_size=2)
        return tmp_path / "table.parquet"

    return write


@pytest.mark.parametrize(
    "kind", [pa.list_(pa.float32()), pa.list_(pa.float32(), 2), pa.large_list(pa.float32())]
)
def test_a_list_column_becomes_features(write, kind):
    path = write(
        e=pa.array(VECTORS, kind), y=pa.array(LABELS).dictionary_encode(), __index_level_0__=[7, 8, 9]
    )
    data = read_data(path)
    assert_array_equal(data.X, np.float32(VECTORS), strict=True)
    assert (data.y.tolist(), data.feature_names, data.label_name) == (LABELS, ("e[0]", "e[1]"), "y")
    assert [block.X.tolist() for block in stream_data(path)] == [[row] for row in VECTORS]
    assert read_data(path, features=2, labelled=False).X.tolist() == VECTORS


def test_columns_are_matched_by_name_and_labels_keep_their_type(write):
    path = write(text=LABELS, e=VECTORS, flag=[True, False, True], w=[1, 2, 3], y=[5, 6, 5])
    data = read_data(path, features=["flag", "e[0]", "e[1]"], weight="w")
    assert data.X.tolist() == [[1, 1, 2], [0, 3, 4], [1, 5, 6]]
    assert (data.y.tolist(), data.weights.tolist()) == ([5, 6, 5], [1, 2, 3])
    with pytest.raises(ValueError, match=r"differ in 'e\[2\]'"):
        read_data(path, features=["e[0]", "e[1]", "e[2]"])


@pytest.mark.parametrize(
    ("a", "y", "message"),
    [
        ([1, 2, None], LABELS, r"row 3, column 1 \('a'\): the cell is empty"),
        ([1, np.nan, 2], LABELS, "row 2, column 1.*empty"),
        ([1, np.inf, 2], LABELS, "row 2, column 1.*not a finite"),
        ([[1, 2], [3, 4], [5, None]], LABELS, "row 3, column 1.*empty"),
        ([[1, 2], None, [5, 6]], LABELS, "row 2, column 1.*empty"),
        ([[1, 2], [3], [4, 5, 6]], LABELS, "row 2, column 1.*has 1 values, but row 1 has 2"),
        ([{"b": 1}] * 3, LABELS, "holds struct.*drop='a'"),
        ([1, 2, 3], VECTORS, "holds list.*with label"),
        ([], [], "no rows"),
    ],
)
def test_a_fault_is_named(write, a, y, message):
    with pytest.raises(ValueError, match=message):
        read_data(write(a=a, y=y))


def test_one_column_is_a_file_of_labels(write):
    assert read_labels(write(y=LABELS)).y.tolist() == LABELS


def test_binary_labels_are_text(tmp_path):
    pq.write_table(pa.table({"a": [1.0, 2.0], "kind": [b"007", "é".encode()]}), tmp_path / "x.parquet")
    assert read_data(tmp_path / "x.parquet").y.tolist() == ["007", "é"]
