"""`fastsoftmax bench`. Its times are not judged here."""

import pytest

import fastsoftmax
from fastsoftmax.cli import timing
from fastsoftmax.kernels.runtime.threads import using_threads

SHAPE = "--rows", 300, "--features", 7, "--classes", 3
WORK = ["softmax", "gradient", "update", "fit"]


@pytest.fixture(autouse=True)
def _no_pauses(monkeypatch):
    monkeypatch.setattr(timing.time, "sleep", lambda seconds: None)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_every_answer_agrees_and_is_timed_for_each_count_of_threads(report, dtype):
    with using_threads(3):
        found = report("bench", *SHAPE, "--dtype", dtype)
    assert (found["rows"], found["dtype"]) == (300, dtype)
    assert [each["work"] for each in found["results"] if each["agrees"]] == WORK
    for result in found["results"]:
        assert [each["threads"] for each in result["timings"]] == [1, 2, 3]
        last = result["timings"][-1]
        assert last["over_numpy"] * last["seconds"] == pytest.approx(result["numpy_seconds"])


def test_the_table_has_every_kind_of_work_even_for_one_row(run):
    lines = run("bench", "--rows", 1, "--features", 1, "--classes", 5).stdout.splitlines()
    assert set(WORK) <= {line.split()[0] for line in lines if line}


def test_a_wrong_answer_fails_the_run(run, monkeypatch):
    monkeypatch.setattr(fastsoftmax, "softmax", lambda z, out: fastsoftmax.log_softmax(z))
    result = run("bench", *SHAPE)
    assert result.exit_code == 1
    assert "differ from NumPy's: softmax." in result.stderr
