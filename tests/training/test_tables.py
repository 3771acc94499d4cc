"""`train` on a data frame, against the command line and against scikit-learn."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from raw_tables import raw_table
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

import fastsoftmax as fs
from fastsoftmax.cli import main
from fastsoftmax.tables.encoding.codes import find_codes

pytestmark = pytest.mark.filterwarnings("ignore:Far outside the rest")
FRAME, Y = raw_table()
ENCODING, TIGHT = fs.Encoding(text="note", category=["plot"]), fs.Exact(tol=1e-12)
PLAIN = FRAME.drop(columns="note")


def assert_same(model, other):
    assert model.feature_names == other.feature_names
    assert_allclose(model.predict_proba(FRAME), other.predict_proba(FRAME), atol=1e-5)


@pytest.mark.parametrize("read", [pd.read_csv, pl.read_csv, lambda path: pa.table(pd.read_csv(path))])
@pytest.mark.parametrize(
    ("flags", "choices"),
    [([], {}), (["--no-standardize"], {"standardize": False}), (["--missing", "drop"], {"missing": "drop"})],
)
@pytest.mark.filterwarnings("ignore:Dropped", "ignore:Gaps filled")
def test_a_frame_gives_the_command_lines_model(tmp_path, read, flags, choices):
    FRAME.assign(tree=Y).rename_axis("id").to_csv(path := tmp_path / "trees.csv")
    arguments = [
        "train",
        path,
        "--text",
        "note",
        "--category",
        "plot",
        "--tol",
        1e-12,
        "-o",
        tmp_path / "m.npz",
    ]
    assert CliRunner().invoke(main, [*map(str, arguments), *flags]).exit_code == 0
    table, encoding = read(path), fs.Encoding(text=["note"], category="plot", **choices)
    X = table.drop(columns="tree") if isinstance(table, pd.DataFrame) else table.drop(["tree"])
    with pytest.warns(UserWarning, match=r"\('id'\), an identifier. encoding=Encoding\(keep=\['id'\]\)"):
        model = fs.train(X, table["tree"], encoding=encoding, solver=TIGHT)
    assert_same(model, expected := fs.load(tmp_path / "m.npz"))
    assert_allclose(model.spreads, expected.spreads)
    model.save(tmp_path / "again.npz")
    assert_same(fs.load(tmp_path / "again.npz"), model)


def test_the_features_are_those_made_by_hand():
    age = PLAIN["age"].mask(PLAIN["age"] == 9999)
    numbers = PLAIN.assign(age=age).drop(columns="soil").astype(float)
    scaled = StandardScaler().fit_transform(numbers.fillna(numbers.mean()))
    X = np.column_stack(
        [scaled, numbers[["height", "age"]].isna(), pd.get_dummies(PLAIN["soil"], dummy_na=True)]
    )
    expected = LogisticRegression(solver="newton-cholesky", tol=1e-10).fit(X, Y).predict_proba(X)
    before = PLAIN.copy()
    assert_allclose(fs.train(PLAIN, Y, solver=TIGHT).predict_proba(PLAIN), expected, atol=1e-5)
    pd.testing.assert_frame_equal(PLAIN, before)


def test_a_frame_of_numbers_stays_a_matrix():
    numbers = FRAME[["age", "plot", "wet"]]
    model = fs.train(numbers, Y)
    assert model.encoder is None
    assert_array_equal(model.weights, fs.train(numbers.to_numpy(float), Y).weights)
    with pytest.raises(ValueError, match=r"(?s)NaN in row.*encoding=Encoding\(\)"):
        fs.train(FRAME[["age", "height"]], Y)
    assert "plot=12" in fs.train(numbers.astype({"plot": "category"}), Y).feature_names


def test_rows_of_weight_zero_or_without_a_label_are_as_if_deleted():
    junk = FRAME[:20].assign(height=1e6, soil="peat", note="other words", age=np.nan)
    frame, expected = pd.concat([junk, FRAME]), fs.train(FRAME, Y, encoding=ENCODING, solver=TIGHT)
    weights, labels = np.arange(260) >= 20, pd.Series([None] * 20 + [*Y])
    assert_same(
        fs.train(frame, [*Y[:20], *Y], encoding=ENCODING, solver=TIGHT, sample_weight=weights), expected
    )
    with pytest.warns(UserWarning, match="Left out 20 of the 260 rows"):
        assert_same(fs.train(frame, labels, encoding=ENCODING, solver=TIGHT), expected)
    with pytest.warns(UserWarning, match="Left out 20|not seen|Gaps filled"):
        assert expected.evaluate(frame, labels) == pytest.approx(expected.evaluate(FRAME, Y))


def test_validation_paths_and_starts_take_raw_frames():
    other = raw_table(seed=1)
    first, last = fs.train_path(FRAME, Y, [0.1, 1], encoding=ENCODING, validation=other, solver=TIGHT)
    assert_same(last, fs.train(FRAME, Y, encoding=ENCODING, solver=TIGHT))
    assert last.history[-1].validation_loss == pytest.approx(last.evaluate(*other).loss)
    assert_same(fs.train(FRAME[FRAME.columns[::-1]], Y, start=first, C=1, solver=TIGHT), last)
    with pytest.raises(ValueError, match="in another way"):
        fs.train(FRAME, Y, start=first, encoding=fs.Encoding(category="age"))


def test_a_columns_penalty_factor_serves_all_its_features():
    factors = pd.Series(1.0, PLAIN.columns[::-1]).mask(PLAIN.columns[::-1].isin(["soil", "age"]), 1e6)
    model = fs.train(PLAIN, Y, penalty_factor=factors, l1_ratio=1, C=100)
    used = {name for name, line in zip(model.feature_names, model.weights, strict=True) if line.any()}
    assert used == {"height", "height is missing", "plot", "wet"}


def test_a_text_model_takes_strings():
    notes = FRAME["note"]
    model = fs.train(notes.tolist(), Y, encoding=fs.Encoding())
    expected = fs.train(FRAME[["note"]], Y, encoding=fs.Encoding(text="note")).predict_proba(FRAME)
    for texts in notes.tolist(), notes, notes.to_numpy(str), pl.Series(notes.tolist()), pa.array(notes):
        assert_allclose(model.predict_proba(texts), expected)
    assert_allclose(fs.train(notes, Y).predict_proba(FRAME), expected)
    assert model.predict([]).shape == (0,)
    with pytest.raises(ValueError, match="a list of strings"):
        model.predict("one sentence")


def test_a_column_of_lists_gives_a_feature_for_each_entry():
    numbers = pd.DataFrame(np.random.default_rng(0).standard_normal((240, 2)), columns=["e[0]", "e[1]"])
    lists = pd.DataFrame({"e": numbers.to_numpy().tolist()})
    expected = fs.train(numbers, Y, encoding=fs.Encoding()).predict_proba(numbers)
    assert_allclose(fs.train(lists, Y).predict_proba(lists), expected)


@pytest.mark.parametrize(
    ("X", "choices", "message"),
    [
        (FRAME, {}, r"encoding=Encoding\(text=\['note'\]\).*X.drop\(columns='note'\)"),
        (PLAIN, {"keep": "Age"}, "no column 'Age' for keep"),
        (PLAIN, {"text": "soil", "category": "soil"}, "both"),
        (PLAIN, {"missing": "error"}, r"'height'\): it has a gap"),
        (PLAIN, {"missing": "zero"}, "missing must be"),
        (PLAIN.assign(age=np.inf), {}, "inf in row 0, column 'age'"),
        (PLAIN.assign(age=["about 3", *range(239)]), {}, "row 0, column 3.*'about 3'"),
        (PLAIN.assign(age=[{}] * 240), {}, "column 'age' must hold"),
        (PLAIN.rename(columns={"age": "soil"}), {}, "several columns named 'soil'"),
        (PLAIN[:0], {}, "no rows"),
        (np.zeros((240, 2)), {}, "needs a data frame"),
    ],
)
def test_a_fault_is_named(X, choices, message):
    with pytest.raises((ValueError, TypeError), match=message):
        fs.train(X, Y, encoding=fs.Encoding(**choices))


@given(
    st.integers(0, 10**6),
    st.sampled_from(["normal", "exponential", "lognormal", "poisson"]),
    st.lists(st.sampled_from([-9999.0, 9998.0, 9999.0, 1e20]), unique=True),
)
@settings(deadline=None, derandomize=True)
def test_planted_codes_are_found_and_no_others(seed, kind, codes):
    random = np.random.default_rng(seed)
    values = getattr(random, kind)(size=500).astype(np.float32)
    values[random.choice(500, 3 * len(codes) + 5, replace=False)] = [*codes * 3, *[np.nan] * 5]
    assert [code.value for code in find_codes(values[:, None], np.ones(500, bool))] == sorted(codes)


@pytest.mark.parametrize("steps", [[0, 1, 10, 100, 1000], [1, 2, 4, 8, 64, 128, 256]])
def test_the_steps_of_a_scale_are_no_codes(steps):
    assert not find_codes(np.repeat(steps, 40)[:, None] * 1.0, np.ones(40 * len(steps), bool))


def test_a_value_near_a_code_counts_as_it():
    model = fs.train(PLAIN, Y)
    near = model.predict_proba(pd.concat([PLAIN[:1]] * 4).assign(age=[9999, 9998, np.float32(9999.9), 1e9]))
    assert_array_equal(near, near[[0] * 4])


def test_float32_columns_far_from_zero_keep_their_digits():
    narrow = pd.DataFrame({"a": (2e6 + FRAME["height"] * 2000).astype(np.float32), "soil": FRAME["soil"]})
    wide = narrow.astype({"a": np.float64})
    assert_allclose(
        fs.train(narrow, Y).predict_proba(narrow), fs.train(wide, Y).predict_proba(wide), atol=2e-3
    )


@pytest.mark.filterwarnings("ignore:Left out")
@pytest.mark.parametrize("kind", [lambda cells: pd.Series(cells, dtype="Int64"), pl.Series, pa.array])
def test_integer_labels_with_nulls_stay_integers(kind):
    y = kind([None] + [row % 2 for row in range(239)])
    model = fs.train(PLAIN, y, validation=(PLAIN, y))
    assert repr(model.classes.tolist()) == "[0, 1]"
    assert model.history[-1].validation_loss == pytest.approx(model.history[-1].loss)
