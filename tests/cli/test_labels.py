"""Labels that are measurements, and labels of NumPy's StringDType."""

import numpy as np
import pandas as pd
import pytest

import fastsoftmax

random = np.random.default_rng(0)
X = random.standard_normal((400, 2))
SHARES = random.binomial(4, 0.5, 400) / 4


@pytest.mark.parametrize("y", [SHARES, X.sum(axis=1).round(1) + 0.0], ids=["proportions", "rounded"])
@pytest.mark.parametrize("name", ["table.csv", "commas.csv", "table.parquet", "arrays.npz", "rows.svm"])
def test_measurements_are_refused_unless_they_are_declared_classes(run, report, y, name):
    table = pd.DataFrame(X, columns=["a", "b"]).assign(target=y)
    table.to_csv("table.csv", index=False)
    table.to_csv("commas.csv", index=False, sep=";", decimal=",")
    table.to_parquet("table.parquet")
    np.savez("arrays.npz", X=X, y=y)
    np.savetxt("rows.svm", np.column_stack([y, X]), fmt="%g 1:%g 2:%g")
    refused = run("train", name)
    assert refused.exit_code == 1
    assert "soft targets" in refused.stderr
    assert len(report("train", name, "--fractional-labels")["classes"]) == len(set(y))


def test_half_stars_are_classes(report):
    pd.DataFrame(X, columns=["a", "b"]).assign(stars=np.arange(400) % 10 / 2).to_csv("table.csv", index=False)
    assert len(report("train", "table.csv", "--label", "stars")["classes"]) == 10


def test_a_holdout_takes_its_share_of_each_of_a_start_s_string_dtype_classes(report):
    names = ["a label of well over fifteen bytes", "another one that is just as long", "short"]
    y = np.array(names)[np.digitize(X[:, 0], [-1, 0.5])]
    np.savez("arrays.npz", X=X, y=y)
    results = []
    for labels in (y, y.astype("T")):
        fastsoftmax.train(X, labels).save("start.npz")
        results.append(report("train", "arrays.npz", "--start", "start.npz", "--holdout", 0.3)["test"])
    assert results[0] == results[1]
