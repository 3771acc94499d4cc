import pytest

from fastsoftmax.tables.readers import libsvm, read_data, stream_data

TEXT = "# comment\n+1 1:0.5 3:2\r\n\n1.0 qid:4 2:-1e1 # note\n-1\n007 4:1 1:3\n"
X = [[0.5, 0, 2, 0], [0, -10, 0, 0], [0, 0, 0, 0], [3, 0, 0, 1]]


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.setattr(libsvm, "BLOCK_CELLS", 4)

    def write(text):
        (tmp_path / "rows.txt").write_bytes(text.encode())
        return tmp_path / "rows.txt"

    return write


def test_rows_are_read_and_spellings_of_a_label_agree(write):
    data = read_data(write(TEXT))
    assert (data.X.format, data.X.toarray().tolist(), data.y.tolist()) == ("csr", X, ["1", "1", "-1", "007"])


@pytest.mark.parametrize("features", [None, 2, 6])
def test_every_block_has_the_model_s_width(write, features):
    expected = [[*row, 0, 0][: features or 4] for row in X]
    blocks = list(stream_data(write(TEXT), features=features))
    assert len(blocks) > 1
    assert [row for block in blocks for row in block.X.toarray().tolist()] == expected
    assert read_data(write(TEXT), features=features).X.toarray().tolist() == expected


def test_lines_to_predict_need_no_label(write):
    assert read_data(write("1:2 2:3\n"), labelled=False).X.toarray().tolist() == [[2, 3]]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("1 2:1 2:3", "line 2: index 2 comes twice"),
        ("1 2:nan", "line 2: '2:nan' is not index:value"),
        ("1 2:", "line 2: '2:' is not index:value"),
        ("1,2 2:1", "line 2: the line needs one label"),
        ("2:1", "line 2: the line needs one label"),
        ("1 99999999999:1", "claims 99,999,999,999 features"),
    ],
)
def test_a_fault_is_named(write, line, message):
    with pytest.raises(ValueError, match=message):
        read_data(write(f"1 1:1\n{line}\n"))
