import math

import numpy as np
import pytest
from idx_files import MNIST_NAMES, write_idx_files
from numpy.testing import assert_allclose

import fastsoftmax
from fastsoftmax import SGD, Adam
from fastsoftmax.files.idx import read_idx_folder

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


@pytest.fixture
def folder(tmp_path):
    """Noisy 4 × 4 images in which the label picks the brighter row."""
    labels = np.arange(400, dtype=np.uint8) % 4
    images = np.random.default_rng(0).integers(200, size=(400, 4, 4), dtype=np.uint8)
    images[np.arange(400), labels] += 55
    return write_idx_files(tmp_path, [images[:300], labels[:300], images[300:], labels[300:]])


def figures(result):
    """Return the loss and error columns of a successful run, whose output must be the table alone."""
    assert result.exit_code == 0, result.stderr
    table = np.loadtxt(result.stdout.splitlines(), skiprows=1, ndmin=2)
    assert list(table[:, 0]) == list(range(1, len(table) + 1))
    return table[:, 1:-1]


@pytest.mark.parametrize(
    ("flags", "options"),
    [
        ("", {"solver": SGD()}),
        ("--solver adam", {"solver": Adam()}),
        ("--solver adam --learning-rate 0.05 --epochs 3", {"solver": Adam(0.05, epochs=3)}),
        ("--batch-size 7 --no-shuffle --threads 1", {"solver": SGD(batch_size=7, shuffle=False)}),
        ("-C 0.01", {"solver": SGD(), "C": 0.01}),
        ("-C inf --no-bias", {"solver": SGD(), "C": math.inf, "fit_bias": False}),
    ],
)
def test_the_last_line_scores_the_model_that_the_flags_describe(run, folder, flags, options):
    data = read_idx_folder(folder)
    model = fastsoftmax.train(*data.train, **options)
    train, test = model.evaluate(*data.train), model.evaluate(*data.test)
    table = figures(run("train", folder, *flags.split()))
    assert len(table) == len(model.history)
    assert_allclose(table[-1], [train.loss, train.error, test.loss, test.error], rtol=0, atol=1e-5)


def test_columns_are_named_and_messages_go_to_standard_error(run, folder):
    result = run("train", folder, "--epochs", 1)
    assert result.stdout.startswith("epoch  train loss  train error  test loss  test error  seconds\n")
    assert "300 training rows and 100 test rows: 16 features, 4 classes" in result.stderr


def test_training_figures_are_the_same_without_a_test_pair(run, folder):
    with_test = figures(run("train", folder))
    for name in MNIST_NAMES[2:]:
        (folder / name).unlink()
    assert_allclose(figures(run("train", folder)), with_test[:, :2])


@pytest.mark.parametrize(
    "flags", ["--solver newton", "-C 0", "--learning-rate -1", "--batch-size 0", "--epochs 0", "--threads 0"]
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


@pytest.mark.data
def test_mnist_gives_the_course_table(run, data_folder):
    flags = "--solver sgd -C inf --no-bias --learning-rate 0.2 --batch-size 100 --epochs 10 --no-shuffle"
    table = figures(run("train", data_folder / "mnist", *flags.split()))
    assert_allclose(table[:, 0::2], COURSE_TABLE[:, 0::2], rtol=0, atol=2e-5)
    assert_allclose(table[:, 1::2], COURSE_TABLE[:, 1::2], rtol=0, atol=2e-4)


@pytest.mark.data
def test_fashion_mnist_reaches_the_result_in_dive_into_deep_learning(run, fashion_folder):
    flags = "--solver sgd -C inf --learning-rate 0.1 --batch-size 256 --epochs 10"
    train_loss, _, _, test_error = figures(run("train", fashion_folder, *flags.split()))[-1]
    assert train_loss < 0.5
    assert 1 - test_error == pytest.approx(0.83, abs=0.015)
