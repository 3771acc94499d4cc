import gzip
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fastsoftmax.tables.readers import delimited, read_data, read_labels, stream_data

CLEAN = "a,b,kind\n1200,2.5,007\n-3,0.25,NA\n45,1e-3,café au lait\n"
X = [[1200, 2.5], [-3, 0.25], [45, 0.001]]
LABELS = ["007", "NA", "café au lait"]
VARIANTS = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "spaces": CLEAN.replace("café au lait", '"café au lait"').replace(",", "   "),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "quoted decimal commas": CLEAN.replace("2.5", '"2,5"').replace("0.25", '"0,25"'),
    "byte-order mark": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last newline": CLEAN.strip(),
    "title": "Beans\n\nExported, 2024\n,,\n" + CLEAN,
    "comment": "# one, two, three, four\n" + CLEAN,
    "commented header": "# " + CLEAN,
    "sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "empty rows": "\n" + CLEAN.replace("\n", "\n\n,,\n  \n"),
    "trailing separators": CLEAN.replace("\n", ",,\n"),
    "margin": "".join("," + line for line in CLEAN.splitlines(keepends=True)),
    "padding": CLEAN.replace(",", " , ").replace("\n", " \n"),
    "padded quotes": CLEAN.replace(",NA", ', "NA"'),
    "some trailing separators": CLEAN.replace("NA\n", "NA,,\n"),
    "a separator outside ASCII": CLEAN.replace(",", "§"),
    "money": CLEAN.replace("1200", '"$1,200.00"').replace("\n-3", "\n($3)").replace("45", "$45"),
    "euros": CLEAN.replace(",", ";").replace(".", ",").replace("1200", "1.200,00 €"),
    "percentages": CLEAN.replace("2.5", "250%").replace("0.25", "25 %").replace("1e-3", ".1%"),
    "minus sign": CLEAN.replace("\n-3", "\n−3"),
}


def read_streamed(path, **options):
    blocks = list(stream_data(path, **options))
    y = None if blocks[0].y is None else np.concatenate([block.y for block in blocks])
    return blocks[0]._replace(X=np.vstack([block.X for block in blocks]), y=y)


@pytest.fixture
def write(tmp_path):
    def write(content):
        path = tmp_path / "table.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.mark.parametrize("read", [read_data, read_streamed])
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("variant", VARIANTS)
def test_an_untidy_table_reads_as_the_clean_one(write, variant, pack, read):
    data = read(write(pack(VARIANTS[variant].encode())), separator="§" if "§" in VARIANTS[variant] else None)
    assert (data.X.tolist(), data.y.tolist()) == (X, LABELS)
    assert (data.feature_names, data.label_name) == (("a", "b"), "kind")


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("1.5,2,x\n3,4,y\n", None),
        ("1,5;2;0\n3;4;1\n", None),
        ("Title\n1.5,2,x\n3,4,y\n", None),
        ("0,1,2\n1.5,2,0\n3,4,1\n", ("0", "1")),
        ("400,410,class\n1.5,2,x\n3,4,y\n", ("400", "410")),
        ("'a','b','c'\n1.5,2,x\n3,4,y\n", ("a", "b")),
    ],
)
def test_a_header_is_told_from_data(write, text, names):
    data = read_data(write(text))
    assert (data.X.tolist(), data.feature_names) == ([[1.5, 2], [3, 4]], names)


def test_decimal_commas_do_not_pass_for_separators_beside_text(write):
    data = read_data(write("1,5;note;x\n2,5;note;y\n"), drop=["2"])
    assert (data.X.tolist(), data.y.tolist()) == ([[1.5], [2.5]], ["x", "y"])


def test_wavelengths_are_a_header(write):
    data = read_data(write("400,410,420,430,440,450,460,470,oil\n" + "3,1,4,1,5,9,2,6,olive\n" * 2))
    assert (data.X.shape, data.label_name) == ((2, 8), "oil")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN + "\n1,,x\n", r"line 6, column 2 \('b'\): the cell is empty.*drop='b'"),
        (CLEAN + "1,nan,x\n", "line 5, column 2.*marks a gap"),
        (CLEAN + "1,1e999,x\n", "line 5, column 2.*not a finite number"),
        (CLEAN + "1_0,2,x\n", "line 5, column 1.*not a finite number"),
        (CLEAN + "1,2,3,x\n", "line 5: there are 4 cells"),
        (CLEAN + '1,2,"x\n3,4,y\n', "line 5: a quote is never closed"),
        (CLEAN + "1,2," + "x" * 501, "line 5, column 3.*at most 500"),
        (CLEAN + '"1,234",2,x\n', "line 5, column 1.*decimal"),
        ("a;b\n1.234;x\n", "line 2, column 1.*fraction or a number of thousands.*decimal"),
        ("a;b\n1,234;x\n", "line 2, column 1.*fraction or a number of thousands.*decimal"),
        ("id,a,y\nr1,1,x\nr2,2,y\n", r"column 1 \('id'\): 'r1' is not a finite number"),
        ("a,y\nNA,x\n1,z\n2,z\n", "line 2, column 1"),
        ("NA,2,3,x\n1,2,3,x\n", "line 1, column 1: the cell is empty, or marks a gap"),
        (",a,y\n0,1.5,x\n1,2.5,y\n", "column 1 has no name.*drop=1"),
        ("a,a,y\n1,2,x\n", "columns 1 and 2 are both named 'a'"),
        ("a,y\n0.5,1.5,x\n1.5,2.5,y\n", "line 1: there are 2 cells"),
        pytest.param(CLEAN + "1,2," + "x" * 1_000_001, "line 5: a cell has over 1,000,000", id="a long cell"),
        ("a,y\n\x1b[2J,x\n1,x\n", r"\\x1b"),
        ("a,b\n", "no rows"),
        ("\n", "is empty"),
        ("1\n2\n", "no feature columns"),
        (CLEAN.encode("latin-1"), "not UTF-8"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-6], "truncated"),
    ],
)
@pytest.mark.parametrize("read", [read_data, read_streamed])
def test_a_fault_is_named(write, read, text, message):
    with pytest.raises(ValueError, match=f"table.csv.*{message}"):
        read(write(text))


def test_an_open_quote_in_a_dropped_column_swallows_no_rows(write):
    text = "a,y,note\n" + '1,x,"two\nlines"\n' * 300
    assert len(read_data(write(text), drop=["note"]).X) == 300
    with pytest.raises(ValueError, match="line 602: a quote is never closed"):
        read_data(write(text + '1,x,"open\n2,y,fine\n'), drop=["note"])


@pytest.mark.parametrize(("decimal", "expected"), [(".", [1.234, 1234]), (",", [1234, 1.234])])
def test_decimal_settles_the_mark_and_allows_thousands(write, decimal, expected):
    assert read_data(write("a;b;y\n1.234;1,234;x\n"), decimal=decimal).X.tolist() == [expected]


@pytest.mark.parametrize(
    ("options", "row", "y"),
    [
        ({"label": "a"}, [2, 3, 4], ["1"]),
        ({"label": "2", "drop": ["d"]}, [1, 3], ["2"]),
        ({"drop": ["4"], "weight": "c"}, [1], ["2"]),
        ({"labelled": False}, [1, 2, 3, 4], None),
        ({"features": ["d", "a"]}, [4, 1], ["3"]),
        ({"features": ["c", "a"], "labelled": False, "label": "absent"}, [3, 1], None),
        ({"features": 3, "labelled": False}, [1, 2, 3], None),
        ({"features": 3, "labelled": False, "label": "a"}, [2, 3, 4], None),
    ],
)
def test_options_give_columns_their_roles(write, options, row, y):
    data = read_data(write("a,b,c,d\n1,2,3,4\n"), **options)
    assert data.X.tolist() == [row]
    assert (None if data.y is None else data.y.tolist()) == y
    assert_array_equal(data.weights, [3] if "weight" in options else None)


def test_names_are_matched_by_position_without_a_header(write):
    assert read_data(write("1,2,x\n"), features=["b", "a"], labelled=False).X.tolist() == [[1, 2]]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"label": "Kind"}, "no column 'Kind' for label. Its columns are 'a', 'b', 'kind'"),
        ({"drop": ["0"]}, "no column '0' for drop"),
        ({"label": "a", "weight": "a"}, "given to label and to another"),
        ({"features": ["a", "c", "d"]}, "lacks features that the model needs: 'c', 'd'"),
        ({"features": 5}, "has 2 features, but the model has 5"),
        ({"decimal": ";"}, "must be '.' or ','"),
    ],
)
def test_a_wrong_option_is_named(write, options, message):
    with pytest.raises(ValueError, match=message):
        read_data(write(CLEAN), **options)


def test_no_row_is_lost_or_repeated_when_a_late_block_is_untidy(write, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 256)
    monkeypatch.setattr(delimited, "BLOCK_BYTES_PER_COLUMN", 1)
    lines = [f"{row},k{row % 3}\n\n" for row in range(1000)]
    lines[300:600:7] = [line.replace("\n", ",,\n", 1) for line in lines[300:600:7]]
    lines[800:900] = [line.replace("\n", ",\n", 1) for line in lines[800:900]]
    lines.insert(700, ",\n")
    path = write("Title\n\n\na,y\n" + "".join(lines))
    assert len(list(stream_data(path))) > 10
    for data in read_data(path), read_streamed(path):
        assert_array_equal(data.X[:, 0], np.arange(1000))
        assert data.y.tolist() == [f"k{row % 3}" for row in range(1000)]


@pytest.mark.parametrize("header", ["", "label\n", "Intent name\n"])
@pytest.mark.parametrize("labels", [["007", "1", "2"], ["NA", "card 1", "NA", "card 1"]])
def test_a_file_of_labels_may_have_a_header(write, header, labels):
    assert read_labels(write(header + "\n".join(labels))).y.tolist() == labels


def test_a_file_of_labels_has_one_column(write):
    with pytest.raises(ValueError, match="line 1: there are 3 cells"):
        read_labels(write(CLEAN))


def test_a_missing_extra_gives_the_install_command(write, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(ImportError, match=r'pip install "\.\[tables\]"'):
        read_data(write(CLEAN))


def test_reading_a_table_does_not_import_pandas(write):
    code = "import sys, fastsoftmax.tables.readers as f; f.read_data(sys.argv[1])"
    code += "; print('pandas' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code, write(CLEAN)], text=True) == "False\n"


@pytest.mark.data
def test_a_real_spreadsheet_export_matches_the_clean_table(reference_data):
    clean = read_data(reference_data("dry_bean/dry_bean.csv"))
    export = read_data(reference_data("dry_bean/dry_bean_spreadsheet_export.csv"))
    assert clean.X.shape == (13_611, 16)
    assert_allclose(export.X, clean.X, rtol=1e-5)
    assert_array_equal(export.y, clean.y)
    assert export.feature_names == clean.feature_names
