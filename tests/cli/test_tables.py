"""Raw tables, against features that pandas and scikit-learn make of them."""

import gzip
import pickle
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import fastsoftmax
from fastsoftmax.cli import main
from fastsoftmax.cli.datasets import _hold_out
from fastsoftmax.tables.encoding import stored
from fastsoftmax.tables.encoding.encoder import Encoder, Irregularities
from fastsoftmax.tables.encoding.layout import Role
from fastsoftmax.tables.encoding.table import Coded, Table


def make(rows=240, seed=0):
    random = np.random.default_rng(seed)
    y = random.integers(3, size=rows)
    frame = pd.DataFrame(
        {
            "size": random.normal(y, 1),
            "mass": 1000 * random.normal(y == 1, 1),
            "colour": np.array(["red", "green", "blue", "grey"])[
                (y + random.integers(3, size=rows) // 2) % 4
            ],
            "kind": np.array(["ant", "bee", "cat"])[y],
        }
    )
    frame.loc[random.random(rows) < 0.1, "size"] = np.nan
    return frame


def by_hand(frame, training):
    levels = sorted(set(training["colour"]))
    filled = frame["size"].fillna(training["size"].mean())
    return np.column_stack(
        [filled, frame["mass"], frame["size"].isna(), *(frame["colour"] == each for each in levels)]
    )


def peer(X, y, C=1.0):
    """The first two columns are the numbers."""
    scaling = make_column_transformer((StandardScaler(), [0, 1]), remainder="passthrough")
    return make_pipeline(scaling, LogisticRegression(C=C, solver="newton-cholesky", tol=1e-10)).fit(X, y)


@pytest.fixture
def train(fit):
    """As `fit`, but the file's name is a keyword, and without a frame the file is taken as it stands."""

    def train(frame, *flags, name="raw.csv"):
        if frame is not None:
            frame.to_csv(name, index=False)
        return fit(name, *flags)

    return train


def test_categories_and_gaps_give_the_peer_s_model_everywhere(train, run):
    frame, new = make(), make(50, seed=1)
    new.loc[:2, "colour"] = "pink"
    model, said = train(frame)
    assert "'colour' (4 levels)" in said
    assert f"{frame['size'].isna().sum()} in 'size'" in said
    expected = peer(by_hand(frame, frame), frame["kind"]).predict_proba(by_hand(new, frame))
    new[["colour", "mass", "size"]].to_csv("new.csv", index=False)
    result = run("predict", "raw.npz", "new.csv", "--probabilities", "-o", "out.csv")
    assert "counted as none: 3 in 'colour'" in result.stderr
    np.testing.assert_allclose(pd.read_csv("out.csv").iloc[:, 1:], expected, atol=1e-5)
    typed, arrow = new.astype({"colour": "category", "size": "Float64"}), pa.table(new)
    lazy = dd.from_pandas(new, npartitions=2)
    for each in (new, pl.read_csv("new.csv"), typed, arrow, *arrow.to_batches(), lazy):
        with pytest.warns(UserWarning, match="3 in 'colour'"):
            np.testing.assert_allclose(
                pickle.loads(pickle.dumps(model)).predict_proba(each), expected, atol=1e-5
            )
    with pytest.raises(ValueError, match="data frame with the raw columns"):
        model.predict(by_hand(new, frame))


def test_a_frame_s_columns_are_not_taken_by_position_for_one_name_that_is_a_number(train):
    frame = make().dropna()
    model, _ = train(frame)
    turned = frame[["mass", "size", "colour"]]
    np.testing.assert_array_equal(model.predict(turned.join(frame["kind"].rename(0))), model.predict(frame))
    with pytest.raises(ValueError, match="out of order"):
        model.predict(turned.set_axis([1, 0, 2], axis=1))


def test_a_clean_table_gives_the_model_of_its_array_in_version_1(train):
    frame = make().dropna().drop(columns="colour")
    model, _ = train(frame, "--no-standardize")
    X = np.ascontiguousarray(pd.read_csv("raw.csv", dtype=str)[["size", "mass"]].map(float))
    expected = fastsoftmax.train(X, frame["kind"], solver=fastsoftmax.Exact(tol=1e-12))
    np.testing.assert_array_equal(model.weights, expected.weights)
    np.testing.assert_array_equal(model.predict(X), expected.predict(X))
    assert np.load("raw.npz")["version"] == 1
    model.feature_names = ("a", "b")
    model.save("renamed.npz")
    assert len(fastsoftmax.load("renamed.npz").predict(pd.DataFrame(X, columns=["a", "b"]))) == len(X)


def test_nothing_is_learnt_from_held_out_rows(train):
    frame = make()
    held = _hold_out(np.unique(frame["kind"], return_inverse=True)[1], np.ones(len(frame)), 0.25, 0)
    frame.loc[held, ["size", "mass", "colour"]] = [1e6, np.nan, "secret"]
    model, _ = train(frame, "--holdout", 0.25)
    alone, _ = train(frame[~held])
    assert model.feature_names == alone.feature_names
    assert not model.settings["sample_weight"]
    np.testing.assert_allclose(model.weights, alone.weights, rtol=1e-4, atol=1e-6)
    np.testing.assert_allclose(model.spreads, by_hand(frame[~held], frame[~held]).std(axis=0))


@pytest.mark.parametrize("gap", ["", "NA", "NaN", "n/a", "null", "?", " N/A ", "Null"])
def test_each_spelling_of_a_gap(train, gap):
    frame = make()
    expected, _ = train(frame)
    frame.to_csv("raw.csv", index=False, na_rep=gap)
    np.testing.assert_array_equal(train(None)[0].weights, expected.weights)


def test_gaps_can_be_dropped_or_refused(train, refusal, run):
    frame = make()
    model, said = train(frame, "--missing", "drop")
    assert f"Dropped {frame['size'].isna().sum()} of the 240 rows" in said
    np.testing.assert_allclose(model.weights, train(frame.dropna())[0].weights, atol=1e-6)
    assert f"first in line {frame['size'].isna().argmax() + 2}" in refusal(frame, "--missing", "error")
    train(frame.dropna(), "--missing", "error", name="whole.csv")
    assert "the cell is empty" in run("predict", "raw.npz", "raw.csv").stderr


def test_every_faulty_column_is_named_at_once(refusal):
    frame = make(400).astype({"size": object, "mass": object})
    frame.loc[[5, 300], "size"], frame.loc[390, "mass"] = ["about 14", "#DIV/0!"], "inf"
    frame.insert(0, "note", [f"seen near the {row} th gate" for row in range(400)])
    frame.insert(0, "price", [f"{row % 50} kg" for row in range(400)])
    said = refusal(frame)
    for part in (
        "line 7, column 3 ('size'): 'about 14'",
        "'#DIV/0!' (line 302)",
        "line 392",
        "--text note",
        "'0 kg'",
    ):
        assert part in said


def test_codes_are_a_category_on_request(train):
    frame = make()
    coded = frame.assign(colour=frame["colour"].map({"blue": "007", "green": "10", "grey": "20", "red": "3"}))
    model, _ = train(coded, "--category", "colour")
    np.testing.assert_allclose(
        model.predict_proba(pd.read_csv("raw.csv")), train(frame)[0].predict_proba(frame)
    )


def test_free_text_is_the_library_s_tf_idf(train):
    random, frame = np.random.default_rng(0), make()[["kind"]]
    words = [*(f"word{number}" for number in range(30)), "café"]
    frame.insert(
        0,
        "note",
        [" ".join([*random.choice(words, 4), kind * (random.random() < 0.7)]) for kind in frame["kind"]],
    )
    model, _ = train(frame[:200], "--text", "note", "-C", 10)
    vectorizer = TfidfVectorizer(ngram_range=(1, 2)).fit(frame["note"][:200])
    X = vectorizer.transform(frame["note"])
    expected = LogisticRegression(C=10, solver="newton-cg", tol=1e-10).fit(X[:200], frame["kind"][:200])
    np.testing.assert_allclose(model.predict_proba(frame), expected.predict_proba(X), atol=1e-5)


IDENTIFIERS = {
    "Id": np.arange(240) + 1,
    "n": np.arange(240)[::-1],
    "CustomerID": np.arange(240) ** 2,
    "": np.arange(240) * 7,
    "order_id": [f"A{row}" for row in range(240)],
    "hash": [f"x{row:x}" for row in range(240)],
}


@pytest.mark.parametrize("name", IDENTIFIERS)
@pytest.mark.parametrize("header", [True, False])
def test_an_identifier_is_left_out_unless_kept(train, run, name, header):
    frame = make()
    expected = train(frame)[0].predict(frame)
    frame.insert(0, name, IDENTIFIERS[name] if header else IDENTIFIERS["Id"])
    frame.to_csv("raw.csv", index=False, header=header)
    model, said = train(None)
    assert "Left out: column 1" in said
    lines = run("predict", "raw.npz", "raw.csv", "--id", 1).stdout.split()
    assert lines == [
        "id,label",
        *(f"{each},{label}" for each, label in zip(frame[name], expected, strict=True)),
    ]
    assert len(train(None, "--keep", 1)[0].weights) > len(model.weights)


@pytest.mark.parametrize("name", ["paid", "acid", "width", "heat_index"])
def test_a_measurement_is_no_identifier(train, name):
    frame = make()
    frame.insert(0, name, np.random.default_rng(0).integers(10**6, size=240) / (10 if "index" in name else 1))
    assert name in train(frame)[0].feature_names


@pytest.mark.parametrize(
    ("column", "said"),
    [
        ({"serial": 3 * np.arange(240)}, "all in order"),
        ({"customerid": 3 * np.arange(240)}, "an identifier"),
        ({"patient_id": [f"p{row % 60}" for row in range(240)]}, "60 levels look like identifiers"),
        ({"day": [f"2024-03-{row % 28 + 1:02}" for row in range(240)]}, "('day'), dates"),
        ({"code": make()["kind"].map({"ant": 5, "bee": 0, "cat": 2})}, "a copy of the label"),
        ({"sex": ["male", "Male", "female"] * 80}, "'Male' and 'male'"),
    ],
)
def test_a_doubtful_column_is_named(train, column, said):
    assert said in train(pd.concat([pd.DataFrame(column), make()], axis=1))[1]


@pytest.mark.parametrize(
    "cells", [["1", "2", "3", "#DIV/0!"], ["-"] * 9 + ["1", "2", "3"], ["0.5", "1.5", "2.5", "low"]]
)
def test_numbers_with_many_strays_are_no_category(refusal, cells):
    assert "is not a finite number" in refusal(make().assign(mass=cells * (240 // len(cells))))


@pytest.mark.parametrize("flags", [[], ["--drop", 1]])
def test_a_headerless_table_that_fits_two_ways_is_refused(train, run, flags):
    frame = make().drop(columns="colour").reset_index()
    frame.to_csv("raw.csv", index=False, header=False)
    expected = train(None, *flags)[0].predict(frame.set_axis(range(4), axis=1)).tolist()
    frame.iloc[:, :3].to_csv("new.csv", index=False, header=False)
    assert "may be [3] or [1]. Leave those out, with --drop" in run("predict", "raw.npz", "new.csv").stderr
    assert run("predict", "raw.npz", "new.csv", "--drop", 1).stdout.split()[1:] == expected


def test_headerless_text_loses_no_row(train, run):
    lines = [f"{'ham' if row % 3 else 'spam'}\tsee you at {row} then" for row in range(300)]
    lines[250], lines[280] = 'ham\t"so he said', 'ham\tand left"'
    Path("raw.tsv").write_text("\n".join(lines))
    assert (
        "line 251: a quote runs on to line 281" in run("train", "raw.tsv", "--label", 1, "--text", 2).stderr
    )
    assert (
        "Read 300 training rows" in train(None, "--label", 1, "--text", 2, "--no-quotes", name="raw.tsv")[1]
    )
    Path("new.txt").write_text("see you\nwell, then\nat home\n")
    assert "--no-header" in run("predict", "raw.npz", "new.txt").stderr
    assert len(run("predict", "raw.npz", "new.txt", "--no-header").stdout.split()) == 4


def test_pandas_reading_of_the_training_file_gives_the_same_figures(train, report):
    model, _ = train(make().replace({"red": "None", "ant": 0, "bee": 1, "cat": 2}))
    frame = pd.read_csv("raw.csv")
    assert model.evaluate(frame, frame["kind"]).loss == pytest.approx(
        report("evaluate", "raw.npz", "raw.csv")["loss"]
    )


def test_a_carried_column_stays_text(train, run):
    train(make())
    make(3).assign(tag=["007", "=1+1", "a,b"]).to_csv("new.csv", index=False)
    run("predict", "raw.npz", "new.csv", "--id", "tag", "-o", "out.csv")
    assert pd.read_csv("out.csv", dtype=str)["tag"].tolist() == ["007", "'=1+1", "a,b"]


@pytest.mark.parametrize("index", ["tag", "__null_dask_index__", None])
def test_a_parquet_index_is_neither_feature_nor_label(train, index):
    frame = make()
    expected, _ = train(frame)
    frame.set_axis(pd.Index(np.arange(240) % 7, name=index)).to_parquet("raw.parquet")
    model, _ = train(None, name="raw.parquet")
    assert model.feature_names == expected.feature_names
    np.testing.assert_allclose(model.weights, expected.weights, atol=1e-8)


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
@pytest.mark.parametrize("source", ["parts", "parts/part-*"])
def test_parts_are_one_table(train, run, suffix, source):
    frame = make().sort_values("colour")
    expected, _ = train(frame)
    Path("parts").mkdir()
    Path("parts/_SUCCESS").touch()
    for number, rows in {1: slice(100), 2: slice(0), 10: slice(100, None)}.items():
        getattr(frame[rows], f"to_{suffix}")(f"parts/part-{number}.{suffix}", index=False)
    np.testing.assert_allclose(train(None, name=source)[0].weights, expected.weights, atol=1e-8)
    assert run("predict", "raw.npz", source).stdout.split()[1:] == expected.predict(frame).tolist()
    assert run("predict", "raw.npz", source, "-o", "parts/part-11.csv").exit_code == 1


def test_arff(train):
    frame = make().sort_values("colour").replace("red", "red or pink")
    expected, _ = train(frame)
    Path("raw.arff").write_text(
        "% a comment\n@RELATION pets\n@attribute size real\n@attribute mass numeric\n"
        "@attribute colour {'red or pink',green,blue,grey}\n@attribute kind {ant,bee,cat}\n@data\n"
        + frame.to_csv(index=False, header=False, na_rep="?").replace("red or pink", "'red or pink'")
    )
    np.testing.assert_allclose(train(None, name="raw.arff")[0].weights, expected.weights, atol=1e-8)


@pytest.mark.parametrize(
    ("columns", "named"),
    [(["kind", "colour", "mass"], "--label kind"), (["colour", "species", "year"], "--label species")],
)
def test_a_measurement_in_last_place_is_refused(refusal, train, columns, named):
    frame = make().assign(species=lambda each: each["kind"], year=2007 + np.arange(240) % 3)
    assert named in refusal(frame[columns])
    assert len(train(frame[["mass", "species", "year"]], "--label", "year")[0].classes) == 3


def test_many_numbered_classes_are_no_measurement(train):
    frame = make(600).assign(kind=np.arange(600) % 40)
    assert "Warning" not in train(frame[["colour", "mass", "kind"]])[1]


def test_mistyped_labels_get_a_warning(train):
    frame = make()
    frame.loc[:6, "kind"] = ["Ant", "Ant", "bee.", "bee.", "é", "e\u0301", "dog"]
    said = train(frame)[1]
    for part in ("'Ant' and 'ant'", "'bee' and 'bee.'", "'e\\u0301' and '\\xe9'", "'dog'", "only one row"):
        assert part in said


@pytest.mark.parametrize("levels", [4, 60])
def test_standardize_scales_only_the_numbers(train, run, levels):
    frame = make()
    frame["colour"] += (np.arange(240) % (levels // 4)).astype(str)
    model, _ = train(frame)
    X = by_hand(frame, frame)
    expected = peer(X, frame["kind"]).predict_proba(X)
    np.testing.assert_allclose(model.predict_proba(frame), expected, atol=1e-5)
    assert run("train", "raw.csv", "--start", "raw.npz", "-o", "more.npz").exit_code == 0
    more = fastsoftmax.load("more.npz")
    np.testing.assert_allclose(more.predict_proba(frame), expected, atol=1e-4)
    assert len(more.history) <= 2


def test_a_start_keeps_its_encoding(train, run):
    model, _ = train(make())
    new = make(seed=1)
    new.to_csv("new.csv", index=False)
    assert run("train", "new.csv", "--start", "raw.npz", "-o", "more.npz", "--tol", 1e-12).exit_code == 0
    expected = peer(by_hand(new, make()), new["kind"]).predict_proba(by_hand(new, make()))
    for more in (fastsoftmax.load("more.npz"), fastsoftmax.train(new, new["kind"], start=model)):
        np.testing.assert_allclose(more.predict_proba(new), expected, atol=2e-3)
    assert "another way" in run("train", "new.csv", "--start", "raw.npz", "--category", "mass").stderr


def test_reports(train, report):
    frame, new = make(), make(seed=1)
    model, said = train(frame, "-C", "auto")
    assert said.count("least") == 1
    assert "held-out loss" in said
    new.to_csv("new.csv", index=False)
    scores, predicted = report("evaluate", "raw.npz", "new.csv"), model.predict(new)
    assert [each["f1"] for each in scores["classes"]] == pytest.approx(
        f1_score(new["kind"], predicted, average=None)
    )
    for average in ("macro", "weighted"):
        assert scores[f"{average}_f1"] == pytest.approx(f1_score(new["kind"], predicted, average=average))
    assert report("train", "raw.csv", "--test", "new.csv", "-C", model.settings["C"])["test"][
        "loss"
    ] == pytest.approx(scores["loss"], rel=1e-3)
    effects = model.weights[:, 1] * by_hand(frame, frame).std(axis=0)
    found = report("inspect", "raw.npz")["classes"][1]["strongest"]
    assert [each["feature"] for each in found] == [
        model.feature_names[at] for at in np.argsort(-abs(effects))[:5]
    ]


def test_an_archive_s_split_and_class_names_are_shown(run):
    X, y = np.eye(3)[np.arange(30) % 3], np.arange(30) % 3
    np.savez("all.npz", X=X, y=y, X_test=X[:6], y_test=y[:6], classes=["ant", "bee", "cat"])
    run("train", "all.npz", "-o", "model.npz")
    result = run("evaluate", "model.npz", "all.npz")
    assert "training rows" in result.stderr
    assert "bee" in result.stdout
    assert "bee" in run("inspect", "model.npz").stdout
    assert not run("evaluate", "model.npz", "all.npz", "--test-split").stderr
    assert run("predict", "model.npz", "all.npz", "--names").stdout.split()[1:4] == ["ant", "bee", "cat"]


def test_the_user_can_say_how_a_file_is_written(train, run):
    frame = make().replace("grey", "grisé")
    expected, _ = train(frame)
    for encoding in ("cp1252", "utf-16"):
        Path("odd.txt").write_text(
            "a~b~c~d\n1~2~3~4\n" + frame.to_csv(index=False, sep="~", header=False), encoding
        )
        assert "--encoding" in run("train", "odd.txt", "--separator", "~").stderr
        flags = ["--separator", "~", "--skip-rows", 2, "--no-header", "--encoding", encoding]
        np.testing.assert_array_equal(train(None, *flags, name="odd.txt")[0].weights, expected.weights)
        assert (
            run("predict", "raw.npz", "odd.txt", *flags).stdout.split()[1:]
            == expected.predict(frame).tolist()
        )
    assert run("train", "odd.txt", "--encoding", "hex").exit_code == 2


def test_a_libsvm_model_remembers_its_base(run):
    Path("zero.svm").write_text("a qid:1 0:1\nb qid:1 1:1\nc qid:2 2:1\n" * 3)
    Path("new.svm").write_text("b 1:1\nc 2:1\n")
    run("train", "zero.svm", "-o", "zero.npz")
    assert run("predict", "zero.npz", "new.svm").stdout.split() == ["label", "b", "c"]
    assert "100.00%" in run("train", "zero.svm", "--test", "new.svm").stdout.split("test accuracy")[1]
    run("train", "new.svm", "-o", "one.npz")
    assert "has index 0" in run("predict", "one.npz", "zero.svm").stderr


@pytest.mark.parametrize("line", [b"\n", b"1,2,a\n"])
def test_a_gzip_past_the_limit_is_refused(run, line):
    Path("big.csv.gz").write_bytes(gzip.compress(line * (2**24 // len(line))) * 30)
    assert "limit for gzipped text" in run("train", "big.csv.gz").stderr


@pytest.mark.parametrize("command", main.commands)
def test_help_ends_with_an_example(run, command):
    assert run(command, "--help").stdout.splitlines()[-1].strip().startswith(f"fastsoftmax {command}")


@given(
    st.lists(
        st.tuples(st.none() | st.floats(-1e6, 1e6), st.text("abé =\0", max_size=3)), min_size=1, max_size=12
    )
)
@settings(deadline=None, derandomize=True)
def test_a_stored_encoder_gives_each_training_row_its_own_level_and_number(rows):
    numbers, cells = zip(*rows, strict=True)
    table = Table(np.array(numbers, float)[:, None], {1: Coded.of(cells)})
    options = {"names": ("x", "c"), "layout": [Role.FEATURE] * 2, "free_text": (), "fills_gaps": True}
    encoder = stored.loads(stored.dumps(Encoder.learn(table, np.ones(len(rows)), **options)))
    X = encoder.encode(table, Irregularities())
    mean = np.mean([each for each in numbers if each is not None] or [0])
    for row, (number, cell) in zip(X if isinstance(X, np.ndarray) else X.toarray(), rows, strict=True):
        assert row[0] == pytest.approx(mean if number is None else number, abs=1e-6)
        named = [encoder.feature_names[at] for at in np.flatnonzero(row[1:]) + 1]
        assert named == ["x is missing"] * (number is None) + [
            f"c={cell.strip()}" if cell.strip() else "c is missing"
        ]


@pytest.mark.parametrize(
    ("name", "flags", "least", "most"),
    [
        ("penguins.csv", ["--label", "species"], 0.98, 1),
        ("adult-train.csv.gz", [], 0.84, 0.86),
        ("glass.data", [], 0.55, 0.7),
        ("Iris.csv", [], 0.85, 1),
        ("wine.data", ["--label", 1], 0.9, 1),
        ("dtrain.svm", [], 0.85, 1),
        ("iris.arff", [], 0.85, 1),
    ],
)
def test_public_tables(report, reference_data, name, flags, least, most):
    fits = [
        report("train", reference_data(f"tables/{name}"), "--holdout", 0.2, "--seed", seed, *flags)
        for seed in range(5)
    ]
    assert least <= np.mean([fit["test"]["accuracy"] for fit in fits]) <= most


@pytest.mark.parametrize(
    ("name", "parts"),
    [
        ("penguins.csv", ["--label species"]),
        ("wine.data", ["'Class label'", "--label 1"]),
        ("Iris.csv", ["'Id'", "one row"]),
    ],
)
def test_public_tables_traps_are_named(run, reference_data, name, parts):
    said = run("train", reference_data(f"tables/{name}")).stderr
    assert all(part in said for part in parts)


def test_banking77(report, reference_data):
    files = reference_data("banking77/train.csv"), "--test", reference_data("banking77/test.csv")
    assert report("train", *files, "--text", "text", "-C", 10)["test"]["accuracy"] > 0.885
