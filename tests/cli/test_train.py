import math
from pathlib import Path

import numpy as np
import pytest
from idx_files import MNIST_NAMES, write_idx_files
from numpy.testing import assert_allclose, assert_array_equal

import fastsoftmax
from fastsoftmax import SGD, Adam
from fastsoftmax.cli import datasets
from fastsoftmax.tables.readers import read_data, read_test_split
from fastsoftmax.training.selection import choose_C

# CMU 10-714, homework 0: train loss, train error, test loss and test error after each epoch.
COURSE_TABLE = np.array(
    [
        [0.35134, 0.10182, 0.33588, 0.09400],
        [0.32142, 0.09268, 0.31086, 0.08730],
        [0.30802, 0.08795, 0.30097, 0.08550],
        [0.29987, 0.08532, 0.29558, 0.08370],
        [0.29415, 0.08323, 0.29215, 0.08230],
        [0.28981, 0.08182, 0.28973, 0.08090],
        [0.28633, 0.08085, 0.28793, 0.08080],
        [0.28345, 0.07997, 0.28651, 0.08040],
        [0.28100, 0.07923, 0.28537, 0.08010],
        [0.27887, 0.07847, 0.28442, 0.07970],
    ]
)


def figures(result):
    """Return the loss and error columns of a successful run, whose output must be the table alone."""
    assert result.exit_code == 0, result.stderr
    table = np.loadtxt(result.stdout.splitlines(), skiprows=1, ndmin=2)
    assert list(table[:, 0]) == list(range(1, len(table) + 1))
    return table[:, 1:-1]


@pytest.mark.parametrize(
    ("flags", "options"),
    [
        ("--solver sgd", {"solver": SGD()}),
        ("--solver adam", {"solver": Adam()}),
        ("--solver adam --learning-rate 0.05 --epochs 3", {"solver": Adam(0.05, epochs=3)}),
        ("--batch-size 7 --no-shuffle --threads 1", {"solver": SGD(batch_size=7, shuffle=False)}),
        ("--momentum 0.9 --schedule cosine", {"solver": SGD(momentum=0.9, schedule="cosine")}),
        ("--solver adam --schedule step", {"solver": Adam(schedule="step")}),
        ("--solver sgd -C 0.01", {"solver": SGD(), "C": 0.01}),
        ("--epochs 10 -C inf --no-bias", {"solver": SGD(), "C": math.inf, "fit_bias": False}),
    ],
)
def test_the_last_line_scores_the_model_that_the_flags_describe(run, folder, flags, options):
    train_rows, test_rows = read_data(folder)[:2], read_test_split(folder)[:2]
    model = fastsoftmax.train(*train_rows, **options)
    train, test = model.evaluate(*train_rows), model.evaluate(*test_rows)
    table = figures(run("train", folder, *flags.split()))
    assert len(table) == len(model.history)
    assert_allclose(table[-1], [train.loss, train.error, test.loss, test.error], rtol=0, atol=1e-5)


def test_columns_are_named_and_messages_go_to_standard_error(run, folder):
    result = run("train", folder, "--epochs", 1)
    assert result.stdout.startswith("epoch  train loss  train error  test loss  test error  seconds\n")
    assert "300 training rows and 100 test rows: 16 features, 4 classes" in result.stderr


def test_training_figures_are_the_same_without_a_test_pair(run, folder):
    with_test = figures(run("train", folder, "--solver", "sgd"))
    for name in MNIST_NAMES[2:]:
        (folder / name).unlink()
    assert_allclose(figures(run("train", folder, "--solver", "sgd")), with_test[:, :2])


@pytest.mark.parametrize(
    "flags",
    [
        "--solver newton",
        "-C 0",
        "-C nan",
        "--holdout 1",
        "--class-weight a",
        "--class-weight a=-1",
        "--learning-rate -1",
        "--batch-size 0",
        "--epochs 0",
        "--threads 0",
    ],
)
def test_a_bad_flag_is_named(run, folder, flags):
    flag, value = flags.split()
    result = run("train", folder, flag, value)
    assert (result.exit_code, result.stdout) == (2, "")
    assert flag in result.stderr


def test_a_missing_folder_is_named(run, tmp_path):
    result = run("train", tmp_path / "absent")
    assert result.exit_code == 2
    assert "absent" in result.stderr


def test_a_damaged_file_is_one_line_on_standard_error(run, folder):
    (folder / MNIST_NAMES[0]).write_text("Not found")
    result = run("train", folder)
    assert (result.exit_code, result.stdout) == (1, "")
    [line] = result.stderr.splitlines()
    assert f"{MNIST_NAMES[0]} is not an IDX file" in line


def test_divergence_names_the_learning_rate(run, folder):
    result = run("train", folder, "--learning-rate", 1e30)
    assert result.exit_code == 1
    assert "learning rate" in result.stderr.replace("_", " ")


def test_test_images_of_another_size_are_refused(run, folder):
    write_idx_files(folder, [np.zeros((2, 3, 3), np.uint8), np.arange(2, dtype=np.uint8)], MNIST_NAMES[2:])
    result = run("train", folder)
    assert result.exit_code == 1
    assert f"The test split of {folder} has 9 features, but the model has 16" in result.stderr


@pytest.mark.data
def test_mnist_gives_the_course_table(run, reference_data):
    flags = "--solver sgd -C inf --no-bias --learning-rate 0.2 --batch-size 100 --epochs 10 --no-shuffle"
    table = figures(run("train", reference_data("mnist"), *flags.split()))
    assert_allclose(table[:, 0::2], COURSE_TABLE[:, 0::2], rtol=0, atol=2e-5)
    assert_allclose(table[:, 1::2], COURSE_TABLE[:, 1::2], rtol=0, atol=2e-4)


@pytest.mark.data
def test_fashion_mnist_reaches_the_result_in_dive_into_deep_learning(run, reference_data):
    flags = "--solver sgd -C inf --learning-rate 0.1 --batch-size 256 --epochs 10"
    train_loss, _, _, test_error = figures(run("train", reference_data("fashion"), *flags.split()))[-1]
    assert train_loss < 0.5
    assert 1 - test_error == pytest.approx(0.83, abs=0.015)


@pytest.mark.parametrize(
    ("flags", "options"),
    [
        ("", {}),
        ("--l1-ratio 1 -C 0.1", {"l1_ratio": 1, "C": 0.1}),
        ("--class-weight balanced", {"class_weight": "balanced"}),
        ("--class-weight 007=3 --class-weight N.A.=0.5", {"class_weight": {"007": 3, "N.A.": 0.5}}),
        ("--label-smoothing 0.2", {"label_smoothing": 0.2}),
        ("--tol 1e-3 --max-iter 50", {"solver": fastsoftmax.Exact(tol=1e-3, max_iter=50)}),
    ],
)
def test_the_saved_model_is_the_one_that_the_flags_describe(run, table, flags, options):
    result = run("train", "table.csv", "-o", "model.npz", "--no-standardize", *flags.split())
    saved, expected = fastsoftmax.load("model.npz"), fastsoftmax.train(table[[*"abc"]], table.kind, **options)
    assert_allclose(saved.weights, expected.weights, atol=1e-8)
    assert (saved.feature_names, saved.classes.tolist()) == (("a", "b", "c"), ["007", "7", "N.A."])
    assert saved.settings.items() >= expected.settings.items()
    assert "120 training rows and no test rows: 3 features, 3 classes, label column 'kind'" in result.stderr
    assert result.stdout.splitlines()[-1].split() == ["converged", "yes"]


def test_columns_get_their_roles_in_the_training_and_test_files(report, table):
    table["w"], table["id"] = np.arange(120) % 3, [f"row {i}" for i in range(120)]
    table.to_csv("train.csv", index=False)
    table[["id", "w", "kind", "c", "b", "a"]].to_csv("test.csv", index=False)
    found = report(
        "train", "train.csv", "--label", "kind", "--drop", "id", "--weight", "w", "--test", "test.csv"
    )
    rows = table[[*"abc"]], table.kind
    expected = fastsoftmax.train(*rows, sample_weight=table.w, encoding=fastsoftmax.Encoding())
    expected = expected.evaluate(*rows, sample_weight=table.w)
    assert found["train"] == found["test"]
    assert (found["train"]["rows"], found["train"]["loss"]) == (80, pytest.approx(expected.loss))


def test_arrays_take_their_labels_from_files(run, report, table):
    np.save("X.npy", table[[*"abc"]])
    np.save("y.npy", table.kind.to_numpy(str))
    np.save("short.npy", np.arange(5))
    found = report("train", "X.npy", "--labels", "y.npy", "--test", "X.npy", "--test-labels", "y.npy")
    assert found["test"]["loss"] == pytest.approx(
        report("train", "table.csv", "--no-standardize")["train"]["loss"]
    )
    assert "--labels" in run("train", "X.npy").stderr
    assert "--test-labels" in run("train", "X.npy", "--labels", "y.npy", "--test", "X.npy").stderr
    assert "has 5 labels, but X.npy has 120 rows" in run("train", "X.npy", "--labels", "short.npy").stderr


def test_a_holdout_is_stratified_and_shares_X(run, table):
    data = datasets.read_dataset(
        Path("table.csv"),
        labels=None,
        test=None,
        test_labels=None,
        holdout=0.25,
        seed=0,
        start=None,
        missing="mean",
        label=None,
    )
    assert data.train.X is data.test.X
    assert_array_equal(data.train.weights + data.test.weights, 1)
    assert table.kind[data.test.weights > 0].value_counts().tolist() == [15, 10, 5]


def test_a_holdout_is_scored_after_each_epoch_and_leaves_a_lone_row_to_training(report, table):
    table.loc[0, "kind"] = "lone"
    table.to_csv("table.csv", index=False)
    found = report("train", "table.csv", "--holdout", 0.9, "--epochs", 2, "-C", "inf")
    assert ("lone" in found["classes"], found["settings"]["C"]) == (True, "inf")
    assert found["history"][-1]["validation_loss"] == pytest.approx(found["test"]["loss"])
    assert found["history"][-1]["loss"] == pytest.approx(found["train"]["loss"])


def test_C_auto_is_the_cross_validated_choice(report, table):
    found = report("train", "table.csv", "-C", "auto", "--no-standardize")
    assert found["settings"]["C"] == choose_C(table[[*"abc"]], table.kind)


def test_C_auto_goes_past_its_grid_and_says_when_it_ends_at_an_edge(run, report, table):
    raw = "-C", "auto", "--no-standardize"
    plain = report("train", "table.csv", *raw)
    table.assign(**table[[*"abc"]] * 1e-4).to_csv("tiny.csv", index=False)
    tiny = report("train", "tiny.csv", *raw)
    assert tiny["settings"]["C"] == pytest.approx(plain["settings"]["C"] * 1e8)
    assert "value tried" not in run("train", "tiny.csv", *raw).stderr
    table.assign(kind=np.random.default_rng(1).permutation(table.kind)).to_csv("noise.csv", index=False)
    assert "the least value tried" in run("train", "noise.csv", "-C", "auto").stderr
    table.assign(a=table.a + 100 * np.repeat([0, 1, 2], [60, 40, 20])).to_csv("clean.csv", index=False)
    assert "the greatest value tried" in run("train", "clean.csv", "-C", "auto").stderr


def test_a_fit_from_its_own_optimum_is_shorter(report, table, model):
    table[["c", "a", "b", "kind"]].to_csv("other.csv", index=False)
    found = report("train", "other.csv", "--start", "model.npz")
    assert len(found["history"]) < len(model.history)
    assert found["train"]["loss"] == pytest.approx(model.history[-1].loss, rel=1e-3)


def test_a_start_keeps_its_penalty_and_its_classes(run, report, table):
    run("train", "table.csv", "-C", 0.25, "--l1-ratio", 0.5, "-o", "first.npz")
    assert "C = 0.25 and an L1 ratio of 0.5" in run("train", "table.csv", "--start", "first.npz").stderr
    settings = report("train", "table.csv", "--start", "first.npz", "-C", 2)["settings"]
    assert (settings["C"], settings["l1_ratio"]) == (2, 0.5)
    table[:100].to_csv("some.csv", index=False)
    assert (
        f"no row has the class {table.kind.iloc[-1]!r}"
        in run("train", "some.csv", "--start", "first.npz").stderr
    )


def test_no_convergence_is_a_plain_message(run, table):
    result = run("train", "table.csv", "--max-iter", 1)
    assert "\nWarning: The fit at C=1 has not converged" in result.stderr
    assert (result.exit_code, result.stdout.split()[-2:]) == (0, ["converged", "no"])


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--solver exact --epochs 3", "takes no --epochs"),
        ("--solver exact --no-shuffle", "takes no --no-shuffle"),
        ("--solver sgd --tol 0.1", "takes no --tol"),
        ("--solver adam --momentum 0.5", "takes no --momentum"),
        ("--tol 0.1 --epochs 3", "--tol, --epochs"),
        ("--holdout 0.2 --test table.csv", "--test and --holdout"),
        ("--holdout 0.001", "none to test on"),
        ("--label a --drop kind", "'a' has 120 different values in 120 rows"),
        ("--class-weight 07=2", "--class-weight has label '07'"),
        ("-o table.csv", "is an input"),
        ("-o absent/model.npz", "Cannot write absent/model.npz"),
        ("-o both.png --plot both.png", "two outputs"),
        ("--plot curves.doc", "must end in"),
        ("--start table.csv", "not an .npz"),
    ],
)
def test_a_mistake_is_named_before_training(run, table, monkeypatch, flags, message):
    monkeypatch.delattr(fastsoftmax, "train")
    result = run("train", "table.csv", *flags.split())
    assert result.exit_code in (1, 2)
    assert message in result.stderr
    assert list(Path().iterdir()) == [Path("table.csv")]


def test_a_file_of_an_input_folder_is_not_overwritten(run, folder):
    assert "is an input" in run("train", folder, "-o", MNIST_NAMES[1]).stderr


@pytest.mark.parametrize("solver", ["exact", "sgd"])
def test_ctrl_c_saves_the_model_so_far(run, table, monkeypatch, solver):
    def interrupt(bar, note):
        raise KeyboardInterrupt

    monkeypatch.setattr("fastsoftmax.training.progress.ProgressBar.advance", interrupt)
    result = run("train", "table.csv", "--solver", solver, "-o", "model.npz")
    saved = fastsoftmax.load("model.npz")
    assert (result.exit_code, saved.converged, saved.feature_names) == (130, False, ("a", "b", "c"))
    assert saved.evaluate(table[[*"abc"]], table.kind).loss == pytest.approx(saved.history[-1].loss)
