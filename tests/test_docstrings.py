"""Every public name has a docstring that lists its parameters, and an example that gives what it shows."""

import doctest
import inspect
import re

import numpy as np
import pytest

import fastsoftmax as fs
from fastsoftmax import estimator


def own_methods(kind):
    """Those that the package defines, less the ones that only adapt scikit-learn's."""
    return {
        each.__qualname__: each
        for name, each in inspect.getmembers(kind, inspect.isfunction)
        if each.__module__.startswith("fastsoftmax") and not name.startswith(("_", "get_", "set_"))
    }


PUBLIC = {name: getattr(fs, name) for name in fs.__all__ + estimator.__all__}
for kind in (fs.Model, fs.SoftmaxRegression, fs.SoftmaxRegressionCV):
    PUBLIC |= own_methods(kind)
# These say that their parameters are those of another.
REFERS_TO = {
    "train_path": "train",
    "LogisticRegression": "SoftmaxRegression",
    "LogisticRegressionCV": "SoftmaxRegressionCV",
}


@pytest.mark.parametrize("name", PUBLIC)
def test_an_example_gives_what_it_shows(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    test = doctest.DocTestParser().get_doctest(PUBLIC[name].__doc__, {"fs": fs, "np": np}, name, None, 0)
    result = doctest.DocTestRunner().run(test)
    assert result.attempted
    assert not result.failed


@pytest.mark.parametrize("name", sorted(PUBLIC.keys() - {"ConvergenceWarning"}))
def test_every_parameter_is_described(name):
    text = "\n".join(inspect.getdoc(PUBLIC[each]) for each in (name, REFERS_TO.get(name, name)))
    entries = re.findall(r"^\**([\w, ]+?)(?: : .*)?\n    \S", text, re.MULTILINE)
    described = {parameter for entry in entries for parameter in entry.split(", ")}
    assert set(inspect.signature(PUBLIC[name]).parameters) - {"self"} <= described


@pytest.mark.parametrize("name", sorted(PUBLIC.keys() - {"ConvergenceWarning"}))
def test_help_does_not_spell_out_numpys_types(name):
    assert "_SupportsArray" not in str(inspect.signature(PUBLIC[name]))
