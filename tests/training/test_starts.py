"""What a fit keeps of the model that it starts from."""

import io

import newton
import numpy as np
import pandas as pd
import problems
import pytest

import fastsoftmax as fs

X, y = problems.generate(400, 8, 4)[:2]
NAMES = np.array(["ash", "elm", "oak", "yew"])


@pytest.mark.parametrize(
    "rows", [{"X": X[y < 2], "y": NAMES[y[y < 2]]}, {"X": X, "y": NAMES[y], "sample_weight": y < 2}]
)
def test_exact_refuses_rows_that_lack_some_of_the_starts_classes(rows):
    start = fs.train(X, NAMES[y])
    for call in (fs.train, fs.train_path):
        with pytest.raises(ValueError, match=r"With start: no row has the classes 'oak', 'yew'.*SGD"):
            call(**rows, start=start)
    updated = fs.train(**rows, start=start, solver=fs.SGD(0.01, epochs=1))
    assert updated.evaluate(X, NAMES[y]).error < start.evaluate(X, NAMES[y]).error + 0.05


def test_a_class_that_the_start_never_had_rows_of_is_not_missed(tmp_path):
    fs.train(X, y, classes=range(5)).save(tmp_path / "model.npz")
    updated = fs.train(X, y, start=fs.load(tmp_path / "model.npz"), solver=fs.SGD(0.01, epochs=1))
    assert fs.train(X, y, C=2, start=updated).converged


def test_a_starts_factors_stay_with_their_columns():
    frame, factors = pd.DataFrame(X[:, :4], columns=list("abcd")), [0, 1, 2, 100]
    start = fs.train(frame, y, penalty_factor=factors)
    assert fs.train(frame[list("dcab")], y, start=start).settings["penalty_factor"] == factors


def test_sgd_can_leave_a_starts_groups_behind():
    start, solver = fs.train(X, y, l1_ratio=1, grouped=True), fs.SGD(0.01, epochs=1)
    with pytest.raises(ValueError, match="start's grouped penalty"):
        fs.train(X, y, start=start, solver=solver)
    assert "grouped" not in fs.train(X, y, start=start, solver=solver, l1_ratio=0).settings


def test_the_starts_c_stays_unless_it_is_given():
    start = fs.train(X[:100], y[:100], C=0.01)
    for C, options in [(0.01, {}), (1.0, {"C": 1.0})]:
        model = fs.train(X, y, start=start, **options)
        assert model.settings["C"] == C
        assert model.history[-1].objective == pytest.approx(newton.solve(X, y, C=C).objective, rel=1e-5)


def test_the_whole_penalty_stays():
    penalty = {"C": 0.05, "l1_ratio": 0.9, "grouped": True, "penalty_factor": [0.0, *[2.0] * 7]}
    start = fs.train(X[:100], y[:100], **penalty)
    wanted = fs.train(X, y, **penalty).history[-1].objective
    for model in (fs.train(X, y, start=start), *fs.train_path(X, y, [0.05], start=start)):
        assert model.settings.items() >= penalty.items()
        assert model.history[-1].objective == pytest.approx(wanted, rel=1e-5)


@pytest.mark.parametrize(("result", "stops"), [(True, True), (np.True_, True), (1, False), ("text", False)])
def test_only_true_from_a_callback_stops_a_fit(result, stops):
    model = fs.train(X, y, solver=fs.SGD(0.01, epochs=3), callback=lambda _: result)
    assert len(model.history) == (1 if stops else 3)


def test_a_callback_may_write_to_a_file():
    log = io.StringIO()
    assert fs.train(X, y, callback=lambda record: log.write(f"{record}\n")).converged


@pytest.mark.parametrize("labels", [y, NAMES[y]], ids=["numbers", "text"])
def test_a_start_grows_by_new_labels(labels):
    start = fs.train(X[y != 1], labels[y != 1])
    model, expected = fs.train(X, labels, start=start), fs.train(X, labels)
    assert model.classes.tolist() == expected.classes.tolist()
    assert model.history[-1].objective == pytest.approx(newton.solve(X, y).objective, rel=1e-5)
    barely = fs.train(X, labels, start=start, solver=fs.SGD(1e-9, epochs=1))
    assert (barely.predict(X) == start.predict(X)).all()
    with pytest.raises(ValueError, match="not among the classes"):
        fs.train(X, labels, start=start, classes=start.classes)


@pytest.mark.parametrize("labels", [NAMES[y], X[:, 0]], ids=["text", "measurements"])
def test_labels_of_another_kind_are_no_new_classes(labels):
    with pytest.raises(ValueError, match="not among the classes"):
        fs.train(X, labels, start=fs.train(X, y), solver="sgd")


def test_a_multi_label_matrix_is_named():
    with pytest.raises(ValueError, match="multi-label"):
        fs.train(X, X[:, :3] > 0)
