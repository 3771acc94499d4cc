"""Dirty tables give, by default, the model of the clean table."""

import json
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import roc_auc_score

import fastsoftmax


def make(rows=300):
    random = np.random.default_rng(0)
    y = random.integers(2, size=rows)
    return pd.DataFrame(
        {
            "age": (40 + 10 * random.normal(2.5 * y, 1)).round(1),
            "pay": random.normal(1500, 400, rows).round(2),
            "town": random.choice(["north", "south", "west"], rows),
            "kind": np.array(["no", "yes"])[y],
        }
    )


@pytest.fixture
def is_clean(fit):
    """Assert that a model is that of the clean table."""
    clean, _ = fit(make())

    def is_clean(model):
        assert (model.feature_names, model.classes.tolist()) == (clean.feature_names, ["no", "yes"])
        assert_allclose(model.weights, clean.weights, atol=1e-6)

    return is_clean


@pytest.mark.parametrize("unit", [1e-6, 1e-3, 1e6])
def test_a_columns_unit_changes_nothing(fit, unit):
    frame = make()
    scaled = frame.assign(age=frame["age"] * unit)
    assert_allclose(fit(scaled)[0].predict_proba(scaled), fit(frame)[0].predict_proba(frame), atol=1e-6)


def test_without_standardising_the_penalty_erases_a_small_column(report):
    make().assign(age=lambda frame: frame["age"] * 1e-5).to_csv("raw.csv", index=False)
    assert report("train", "raw.csv")["train"]["accuracy"] > 0.85
    assert report("train", "raw.csv", "--no-standardize")["train"]["accuracy"] < 0.65


@pytest.mark.parametrize(("code", "count"), [(9999, 4), (-1e9, 4), (1e20, 200), (-999, 30), (99999, 1)])
def test_a_code_is_a_gap_under_another_name(fit, code, count):
    coded, gappy = make(), make()
    coded.loc[: count - 1, "age"], gappy.loc[: count - 1, "age"] = code, np.nan
    model, said = fit(coded)
    assert_allclose(model.predict_proba(coded), fit(gappy)[0].predict_proba(gappy), atol=1e-6)
    name = model.feature_names[2]
    assert float(name.removeprefix("age is ")) == code
    assert f"indicator of its own: {name.removeprefix('age is ')} in 'age'" in said
    assert len(fit(coded, "--keep", "age")[0].weights) == len(model.weights) - 1


@pytest.mark.parametrize(
    ("spellings", "classes"),
    [
        (["0", "1", "0.0", "+1"], [0, 1]),
        (["10", "2", "-1"], [-1, 2, 10]),
        (["0.5", "1.000000000000000056e-01"], [0.1, 0.5]),
        (["007", "7"], ["007", "7"]),
        (["1.1", "1.10"], ["1.1", "1.10"]),
        (["1E5", "2"], ["1E5", "2"]),
        (["1" * 20, "2"], ["1" * 20, "2"]),
    ],
)
def test_labels_are_numbers_unless_their_spelling_matters(fit, report, spellings, classes):
    frame = make().assign(kind=np.resize(spellings, 300))
    model, _ = fit(frame, "--label", "kind")
    assert list(map(repr, model.classes.tolist())) == list(map(repr, classes))
    assert report("evaluate", "raw.npz", "raw.csv")["loss"] == pytest.approx(model.history[-1].loss)
    as_text = fit(frame, "--label", "kind", "--text-labels", "--fractional-labels")[0]
    assert as_text.classes.tolist() == sorted(spellings)


@pytest.mark.parametrize(
    ("gap", "flags"), [("", []), ("NA", ["--drop-na-labels"]), ("?", ["--drop-na-labels"])]
)
def test_rows_without_a_label_are_as_if_deleted(fit, is_clean, gap, flags):
    others = make(7).assign(kind=gap, town="east", age=np.nan)
    model, said = fit(pd.concat([others, make()]), *flags)
    is_clean(model)
    assert "Left out 7 of the 307 rows" in said


def test_null_labels_leave_a_parquet_column_its_type(fit):
    labels = [None if row < 5 else row % 2 for row in range(300)]
    pq.write_table(pa.table({"age": make()["age"], "kind": labels}), "raw.parquet")
    assert repr(fit("raw.parquet")[0].classes.tolist()) == "[0, 1]"


def test_na_as_a_label_is_refused_with_both_ways_out(fit, refusal, report):
    frame = make().replace("no", "NA")
    said = refusal(frame)
    assert "--drop-na-labels" in said
    assert "--text-labels" in said
    assert fit(frame, "--text-labels")[0].classes.tolist() == ["NA", "yes"]
    assert report("evaluate", "raw.npz", "raw.csv")["rows"] == 300


def test_a_last_column_that_is_mostly_empty_is_no_label(refusal):
    assert "--label" in refusal(make().assign(remark=["late", "odd"] * 10 + [""] * 280))


def test_a_column_named_class_is_not_passed_over_for_the_last(refusal):
    assert "--label class" in refusal(make()[["kind", "age", "town"]].rename(columns={"kind": "class"}))


@pytest.mark.parametrize("form", ["${:,.2f}", "£{}", "{:.2f} €"])
def test_money_is_numbers(fit, is_clean, form):
    frame = make().assign(pay=lambda frame: frame["pay"].map(form.format))
    model, _ = fit(frame)
    is_clean(model)
    assert_allclose(model.predict_proba(frame), model.predict_proba(make()))


def test_percentages_are_hundredths_and_do_not_mix_with_bare_numbers(fit, refusal):
    frame = make().assign(age=lambda frame: frame["age"].map("{}%".format))
    model, _ = fit(frame)
    assert_allclose(
        model.predict_proba(make().eval("age = age / 100")), fit(make())[0].predict_proba(make()), atol=1e-6
    )
    late = make().astype({"age": object})
    late.loc[299, "age"] = "13.5%"
    assert "mixes units" in refusal(late)


@pytest.mark.parametrize(
    "names", [range(1, 301), [f"case {row}" for row in range(300)]], ids=["numbers", "text"]
)
@pytest.mark.parametrize("separator", [",", "\t"])
def test_rs_row_names_are_left_out(fit, is_clean, names, separator):
    make().set_axis(names).to_csv("r.txt", sep=separator, index_label=False)
    is_clean(fit("r.txt")[0])


@pytest.mark.parametrize("names", [["", ""], ["Unnamed: 4", "Unnamed: 5"]])
@pytest.mark.parametrize("place", [1, 4])
def test_stray_unnamed_columns_are_left_out(fit, is_clean, names, place):
    frame = make()
    for name, row in zip(names, (3, 250), strict=True):
        frame.insert(place, name, np.where(np.arange(300) == row, "see note", ""), allow_duplicates=True)
    model, said = fit(frame)
    is_clean(model)
    assert "unnamed" in said


@pytest.mark.parametrize("form", ["%d %b %Y", "%B %d, %Y", "%a, %d %b %Y %H:%M"])
def test_dates_with_the_months_name_are_dates(fit, is_clean, form):
    frame = make()
    frame.insert(0, "day", pd.date_range("2022-10-17", periods=300).strftime(form))
    model, said = fit(frame)
    is_clean(model)
    assert "('day'), dates" in said


def test_json_lines(fit, is_clean, run):
    make().to_json("raw.jsonl", orient="records", lines=True)
    model, _ = fit("raw.jsonl")
    is_clean(model)
    assert run("predict", "raw.npz", "raw.jsonl").stdout.split()[1:] == model.predict(make()).tolist()


def test_pythons_nan_in_json_lines_is_a_gap(fit):
    frame = make().assign(kind=lambda frame: frame["kind"] + " NaN")
    frame.loc[3, "age"] = np.nan
    Path("raw.jsonl").write_text("\n".join(map(json.dumps, frame.to_dict("records"))))
    model, _ = fit("raw.jsonl")
    assert model.classes.tolist() == ["no NaN", "yes NaN"]
    assert_allclose(model.weights, fit(frame)[0].weights)


def test_a_key_that_first_appears_further_down_is_not_the_label(fit):
    rows = make().to_dict("records")
    rows[5] = {"note": {"of": {"day": 3}}} | rows[5]
    Path("raw.jsonl").write_text("\n".join(map(json.dumps, rows)))
    assert fit("raw.jsonl")[0].classes.tolist() == ["no", "yes"]


def test_a_date_is_one_level_in_every_format(fit, report):
    frame = make().assign(town=lambda frame: frame["kind"].map({"no": "2020-01-01", "yes": "2021-06-30"}))
    frame.to_json("raw.jsonl", orient="records", lines=True)
    frame.to_csv("raw.csv", index=False)
    fit("raw.jsonl")
    assert report("evaluate", "raw.npz", "raw.csv") == report("evaluate", "raw.npz", "raw.jsonl")


def test_a_workbooks_first_sheet(fit, is_clean):
    book = openpyxl.Workbook()
    for row in [["Survey"], [], list(make()), *make().to_numpy().tolist()]:
        book.active.append(row)
    book.create_sheet("Notes").append(["collected in May"])
    book.save("raw.xlsx")
    model, said = fit("raw.xlsx")
    is_clean(model)
    assert "only the first" in said


@pytest.mark.parametrize(
    ("name", "content", "said"),
    [
        ("a.dta", b"\x72\x02\x01\x00\xff", "pandas.read_stata('a.dta')"),
        ("a", b"<stata_dta><header>", "a Stata file"),
        ("a.sav", b"$FL2@(#) SPSS\xff", "pandas.read_spss('a.sav')"),
        ("a.h5ad", b"\x89HDF\r\n\x1a\n\0", "anndata.read_h5ad('a.h5ad')"),
        ("a.txt", b"__label__good a fine film, truly\n", "fastText"),
        ("a.json", b'[{"a": 1}]', "a JSON array"),
        ("a.svm", b"1,2,5 1:0.5 3:1\n2 1:1\n", "Multi-label LIBSVM"),
    ],
)
def test_a_format_that_is_not_read_is_named(refusal, name, content, said):
    Path(name).write_bytes(content)
    assert said in refusal(name)


def test_the_line_that_converts_a_stata_file_works(refusal, fit, is_clean):
    make().to_stata("raw.dta", write_index=False)
    exec(refusal("raw.dta").partition("Python: ")[2], {"pandas": pd})
    is_clean(fit("table.parquet")[0])


@pytest.mark.parametrize(
    ("log", "name"), [("_delta_log/0.json", "Delta"), ("metadata/v1.metadata.json", "Iceberg")]
)
@pytest.mark.parametrize("source", ["lake", "lake/data", "lake/**/*.parquet"])
def test_a_table_with_a_log_of_deleted_rows_is_refused(refusal, log, name, source):
    for file in Path("lake", log), Path("lake/data/0.parquet"):
        file.parent.mkdir(parents=True)
        make().to_parquet(file)
    assert f"{name} table" in refusal(source)


@pytest.mark.parametrize("source", ["set", "set/**/*0*"])
def test_a_parquet_folder_has_the_rows_of_arrows_dataset(fit, is_clean, source):
    frame = make()
    for name, rows in {
        "0.parquet": frame[:100],
        "a/b/000000_0": frame[100:],
        "_temporary/0.parquet": frame,
    }.items():
        Path("set", name).parent.mkdir(parents=True, exist_ok=True)
        rows.to_parquet(Path("set", name), index=False)
    assert len(pq.read_table("set")) == 300
    is_clean(fit(source)[0])


@pytest.mark.parametrize("keys", [["town"], ["town", "kind"]])
def test_partitions_give_their_columns(fit, is_clean, keys):
    make().to_parquet("set", partition_cols=keys, index=False)
    is_clean(fit("set", "--label", "kind")[0])


def test_nanoseconds_and_binary_columns_are_no_damage(fit, is_clean):
    odd = {
        "time": pa.array(np.arange(300) * 10**14 + 1, pa.timestamp("ns")),
        "clock": pa.array(np.arange(300) * 10**9 + 1, pa.time64("ns")),
        "digest": [b"\xff" + row.to_bytes(2) for row in range(300)],
    }
    pq.write_table(pa.table(odd | dict(make().items())), "raw.parquet")
    is_clean(fit("raw.parquet")[0])


ARFF = """@relation r
@attribute 'the size' real
@attribute town {"a, b", 'it\\'s', é}  % three
@attribute kind {x,y}
@data
1.5, "a, b", x, {3}
2, 'it\\'s', y {0.5} % a comment
?, é, y
0,'a, b',?
"""


def test_arff_weights_and_quotes(fit):
    Path("raw.arff").write_text(ARFF, "utf-8")
    rows = {"the size": [1.5, 2, None], "town": ["a, b", "it's", "é"], "w": [3, 0.5, 1], "kind": [*"xyy"]}
    model, expected = fit("raw.arff")[0], fit(pd.DataFrame(rows), "--weight", "w")[0]
    assert model.feature_names == expected.feature_names
    assert_allclose(model.weights, expected.weights, atol=1e-6)


@pytest.mark.parametrize(
    ("row", "said"),
    [
        ("1,é,x,y", "4 cells for 3"),
        ("1,b,x", "'b' is no value"),
        ("1,'é,x", "never closed"),
        ("{0 1}", "sparse rows"),
    ],
)
def test_a_faulty_arff_row_is_named(refusal, row, said):
    Path("raw.arff").write_text(ARFF + row, "utf-8")
    assert "line 10: " in (found := refusal("raw.arff"))
    assert said in found


def test_a_long_cell_is_read(fit):
    frame = make(20).assign(town=["word " * 100_000] + ["other text"] * 19)
    assert "town: word word" in fit(frame, "--text", "town")[0].feature_names


WORDS = {
    "Hindi": (["दिन", "दान", "की", "को"], " "),
    "Tamil": (["கடல்", "கூடல்", "மழை", "மொழி"], " "),
    "Thai with spaces": (["ดี", "ดุ", "มือ", "มี"], " "),
    "Thai": (["อาหารอร่อย", "บริการแย่", "วันนี้", "ที่ร้าน"], ""),
    "Chinese": (["好吃", "吃好", "今天", "我们"], ""),
    "Japanese": (["おいしい", "まずい", "きょうは", "ラーメン"], ""),
}


@pytest.mark.parametrize("script", WORDS)
def test_text_in_any_script_is_learnt(run, report, script):
    (words, space), random = WORDS[script], np.random.default_rng(0)
    y = random.integers(2, size=300)
    texts = [space.join(random.permutation([words[label], *random.choice(words[2:], 12)])) for label in y]
    pd.DataFrame({"review": texts, "label": y}).to_csv("raw.csv", index=False)
    assert "--text review" in run("train", "raw.csv").stderr
    found = report("train", "raw.csv", "--text", "review", "--holdout", 0.3, "-C", 100, "-o", "raw.npz")
    assert found["test"]["accuracy"] > 0.95
    assert not space or {f"review: {word}" for word in words} <= {*fastsoftmax.load("raw.npz").feature_names}


def test_the_report_shows_what_guessing_gives_and_the_auc(run, fit):
    frame = make()
    model, _ = fit(frame)
    found = json.loads(run("train", "raw.csv", "--json").stdout)["train"]
    assert found["majority_accuracy"] == pytest.approx(frame["kind"].value_counts(normalize=True).max())
    assert found["auc"] == pytest.approx(
        roc_auc_score(frame["kind"], model.predict_proba(frame)[:, 1]), abs=1e-4
    )
    for command in (["train"], ["evaluate", "raw.npz"]):
        printed = run(*command, "raw.csv").stdout
        assert f"{found['majority_accuracy']:.2%}" in printed.partition("majority class")[2]
        assert "AUC" in printed
