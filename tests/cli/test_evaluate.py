import numpy as np
import pytest
from sklearn import metrics

from fastsoftmax import Model
from fastsoftmax.cli.labels import class_indices


def test_the_figures_agree_with_scikit_learn_over_many_batches(run, report, monkeypatch):
    monkeypatch.setattr("fastsoftmax.cli.scoring._BATCH_SCORES", 100)
    random, y = np.random.default_rng(0), np.arange(200) % 8
    X, weights = random.standard_normal((200, 8)) + np.eye(8)[y], random.integers(4, size=200)
    model = Model(np.eye(8), np.zeros(8), np.arange(8))
    model.save("model.npz")
    header = ",".join("abcdefghwy")
    np.savetxt("data.csv", np.c_[X, weights, y], delimiter=",", header=header, comments="")
    found = report("evaluate", "model.npz", "data.csv", "--weight", "w")
    predicted, weighted = model.predict(X), {"sample_weight": weights}
    assert (found["loss"], found["error"]) == pytest.approx(model.evaluate(X, y, **weighted))
    assert found["top_5_accuracy"] == pytest.approx(metrics.top_k_accuracy_score(y, X, k=5, **weighted))
    precision, recall, _, support = metrics.precision_recall_fscore_support(y, predicted, **weighted)
    for name, expected in {"precision": precision, "recall": recall, "support": support}.items():
        assert [each[name] for each in found["classes"]] == pytest.approx(expected)
    mistakes = metrics.confusion_matrix(y, predicted, **weighted) * (1 - np.eye(8))
    counts = [mistakes[each["label"], each["predicted"]] for each in found["confusions"]]
    assert counts == [each["count"] for each in found["confusions"]] == sorted(mistakes.flat)[:-11:-1]
    assert "top-5 accuracy" in run("evaluate", "model.npz", "data.csv", "--weight", "w").stdout


def test_the_label_column_is_that_of_training_or_else_the_last(report, table, model):
    expected = report("evaluate", "model.npz", "table.csv")
    assert expected["top_5_accuracy"] is None
    table.assign(note="text").to_csv("noted.csv", index=False)
    table.rename(columns={"kind": "truth"}).to_csv("renamed.csv", index=False)
    assert report("evaluate", "model.npz", "noted.csv") == expected
    assert report("evaluate", "model.npz", "renamed.csv") == expected


def test_the_test_split_gives_the_figures_of_training(report, folder):
    trained = report("train", folder, "-o", "model.npz")["test"]
    found = report("evaluate", "model.npz", folder, "--test-split")
    assert {name: found[name] for name in trained} == pytest.approx(trained, rel=1e-5)


@pytest.mark.parametrize(
    ("labels", "message"),
    [(["7"] * 119, "119 labels"), (["7"] * 121, "121 labels"), (["7"] * 119 + ["new"], "'new' in row 120")],
)
def test_labels_that_do_not_fit_are_refused(run, model, labels, message):
    np.save("y.npy", labels)
    result = run("evaluate", "model.npz", "table.csv", "--labels", "y.npy")
    assert (result.exit_code, result.stdout) == (1, "")
    assert message in result.stderr


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        (["10", "-2.0"], [-2, 10]),
        ([10, 2], ["2", "10"]),
        ([7, 1], ["001", "007"]),
        ([7, 1], ["1", "7", "007"]),
        (["true", "False"], [False, True]),
        (["0.1", "2"], np.float32([2, 0.1])),
        (["9007199254740993", "9007199254740992"], [2**53, 2**53 + 1]),
        ([1, 0], np.array(["0", "1"], object)),
    ],
)
def test_numbers_match_their_text(labels, classes):
    assert class_indices(np.array(labels), np.array(classes), "y").tolist() == [1, 0]


@pytest.mark.parametrize(("label", "classes"), [("7", ["007", "a"]), (7, ["07", "007"]), ("a", [0, 1])])
def test_other_text_or_an_ambiguous_number_matches_nothing(label, classes):
    with pytest.raises(ValueError, match="not among the model's classes"):
        class_indices(np.array([label]), np.array(classes), "y")


def test_rows_without_a_label_are_left_out_with_a_count(run, report, table, model):
    table.drop(index=[5, 6]).to_csv("fewer.csv", index=False)
    table["guess"] = table["kind"]
    table.loc[[5, 6], "kind"] = ["", "NA"]
    table.to_csv("new.csv", index=False)
    assert "Left out 2 of the 120 rows" in run("evaluate", "model.npz", "new.csv").stderr
    assert report("evaluate", "model.npz", "new.csv") == report("evaluate", "model.npz", "fewer.csv")


def test_a_weight_column_is_not_ignored_on_a_test_split(run, folder):
    run("train", folder, "-o", "model.npz")
    assert "not a table" in run("evaluate", "model.npz", folder, "--test-split", "--weight", "w").stderr
