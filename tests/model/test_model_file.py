import json
import math
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import fastsoftmax
from fastsoftmax import SGD, Model, load
from fastsoftmax.model.model import Record

X, Y = np.random.default_rng(0).standard_normal((30, 2)), np.arange(30) % 3


def model_of(classes=("007", "NA", "é")):
    return Model(
        np.arange(6, dtype=np.float32).reshape(2, 3),
        np.float32([1, -1, 0]),
        np.asarray(classes),
        feature_names=("a", "=b"),
        converged=True,
        settings={"C": math.inf},
        history=[Record(1, 0.5, 3.0, 2.0, 0.5), Record(2, 1.0, 2.0, 1.0, 0.25, 1.5, 0.75)],
    )


def assert_same(model, other):
    for name in ("weights", "bias", "classes"):
        assert_array_equal(getattr(model, name), getattr(other, name), strict=True)
    for name in ("feature_names", "converged", "gap", "history", "settings"):
        assert getattr(model, name) == getattr(other, name)


@pytest.fixture
def path(tmp_path):
    model_of().save(tmp_path / "model.npz")
    return tmp_path / "model.npz"


@pytest.mark.parametrize(
    "classes",
    [
        [3, -1, 2],
        np.uint8([0, 1, 255]),
        np.float32([0.1, 1, 2]),
        ["007", "NA", ""],
        [b"a", b"b", b"c"],
        np.array(["007", "NA", "é"], object),
        np.array([1, 2, 3], object),
        np.array(["a", "b", "c"], "T"),
        np.array([1, 2, 3], "datetime64[D]"),
    ],
)
def test_a_model_comes_back_the_same(path, classes):
    model = model_of(classes)
    model.save(path)
    assert_same(load(path), model)
    assert type(load(path).classes[0]) is type(model.classes[0])


def test_a_fit_keeps_its_settings_and_plain_numpy_predicts_from_its_file(path):
    solver = SGD(np.float32(0.5), epochs=np.int64(2))
    model = fastsoftmax.train(X, Y > 0, solver=solver, C=math.inf, class_weight={np.True_: np.float32(2)})
    model.save(path)
    assert_same(load(path), model)
    with np.load(path) as file:
        assert_array_equal(
            file["classes"][np.argmax(X @ file["weights"] + file["bias"], 1)], model.predict(X)
        )
        settings = json.loads(file["settings"].item())
    assert (settings["C"], settings["class_weight"]) == (math.inf, {"True": 2})
    assert settings["solver"].items() >= {"name": "SGD", "learning_rate": 0.5, "epochs": 2}.items()


def test_a_file_of_version_1_still_loads():
    """The fixture stands for users' files, so it is never written again."""
    assert_same(load(Path(__file__).parents[1] / "fixtures/model-v1.npz"), model_of())


def test_each_model_of_a_path_has_its_own_C():
    assert [model.settings["C"] for model in fastsoftmax.train_path(X, Y, [10, 1])] == [10, 1]


@pytest.mark.parametrize("classes", [["a", 1, 2], ["a", None, "b"], ["a\0", "b", "c"], ["a", "b"], [1, 1, 2]])
def test_a_model_that_would_not_come_back_leaves_the_old_file(path, classes):
    with pytest.raises(ValueError, match="cannot be saved: classes"):
        model_of(np.array(classes, object)).save(path)
    assert_same(load(path), model_of())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 4}, "version 4.*Upgrade"),
        ({"version": 2}, "damaged.*no encoder"),
        ({"format": "other"}, "not a fastsoftmax model"),
        ({"bias": np.zeros(4)}, "damaged.*bias"),
        ({"feature_names": ["a"]}, "damaged.*feature_names"),
        ({"settings": "[]"}, "damaged.*settings"),
        ({"settings": "[" * 100_000}, "damaged"),
        ({"history": np.full((1, 7), np.inf)}, "damaged.*history"),
    ],
)
def test_a_wrong_member_is_named(path, change, message):
    with np.load(path) as file:
        arrays = dict(file)
    np.savez(path, **arrays | change)
    with pytest.raises(ValueError, match=f"model.npz.*{message}"):
        load(path)


def test_every_truncation_is_refused(path):
    content = path.read_bytes()
    for length in range(0, len(content), 7):
        path.write_bytes(content[:length])
        with pytest.raises(ValueError, match=r"truncated|not an \.npz"):
            load(path)


def mutated(content, random):
    content = np.frombuffer(content, np.uint8).copy()
    content[random.integers(len(content), size=random.integers(1, 4))] = random.integers(256)
    return content.tobytes()


def test_random_damage_is_refused_or_changes_no_weight(path):
    content, random, refusals = path.read_bytes(), np.random.default_rng(0), []
    for _ in range(500):
        path.write_bytes(mutated(content, random))
        try:
            assert_array_equal(load(path).weights, model_of().weights)
        except ValueError as error:
            refusals.append(str(error))
    assert len(refusals) > 300
    assert all("model.npz" in refusal for refusal in refusals)


@pytest.mark.filterwarnings("ignore")
def test_random_damage_under_a_good_checksum_is_refused_or_gives_a_consistent_model(path):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    random, refusals = np.random.default_rng(0), []
    for victim in list(members) * 60:
        with zipfile.ZipFile(path, "w") as archive:
            for name, content in members.items():
                archive.writestr(name, mutated(content, random) if name == victim else content)
        try:
            model = load(path)
        except ValueError as error:
            refusals.append(str(error))
        else:
            assert model.weights.shape == (len(model.feature_names), len(model.classes.tolist()))
    assert len(refusals) > 300
    assert all("model.npz" in refusal for refusal in refusals)


def test_a_file_of_version_2_still_loads():
    """`fastsoftmax train --text note` wrote it. The features are worked out here from docs/model-file.md."""
    model = load(Path(__file__).parents[1] / "fixtures/model-v2.npz")
    names = "kg", "kg is missing", "coat=fur", "coat=scales", "note: naps", "note: swims", "note: swims fast"
    assert model.feature_names == (*names[:4], "note: fast", *names[4:])
    assert (model.classes.tolist(), model.settings["data"]["label"]) == (["cat", "fish"], "pet")
    frame = pd.DataFrame({"note": ["Naps", "swims fast"], "coat": ["fur", "scales"], "kg": [None, 1.0]})
    X = np.array([[2, 1, 1, 0, 0, 1, 0, 0], [1, 0, 0, 1, 3**-0.5, 0, 3**-0.5, 3**-0.5]])
    np.testing.assert_allclose(model.decision_function(frame), X @ model.weights + model.bias)
    np.testing.assert_allclose(model.predict_proba(frame)[:, 0], [0.8027, 0.1624], atol=1e-4)


def test_a_file_of_version_3_still_loads():
    """It has a code, and text with vowel signs and without spaces."""
    model = load(Path(__file__).parents[1] / "fixtures/model-v3.npz")
    assert model.feature_names == ("age", "age is 999", "note: दिन", "note: 京", "note: 北", "note: 北 京")
    frame = pd.DataFrame({"age": [999, 2], "note": ["दिन", "北京"]})
    X = np.array([[5.5, 1, 1, 0, 0, 0], [2, 0, 0, *[3**-0.5] * 3]])
    np.testing.assert_allclose(model.decision_function(frame), X @ model.weights + model.bias)


def test_an_older_models_text_is_cut_as_it_was():
    """There a vowel sign ends a word."""
    model = load(Path(__file__).parents[1] / "fixtures/model-v2.npz")
    frame = pd.DataFrame({"note": ["naps\u093f", "naps"], "coat": "fur", "kg": 1.0})
    assert_array_equal(*model.predict_proba(frame))


@pytest.mark.parametrize("gap", [None, 0.0, 3.7e-9, np.float32(0.5), math.inf])
def test_the_gap_is_kept_in_a_file_of_the_first_version(path, gap):
    model = model_of()
    model.gap = gap
    model.save(path)
    assert load(path).gap == gap
    with np.load(path) as arrays:
        assert (arrays["version"], "gap" in arrays) == (1, gap is not None)


@pytest.mark.parametrize("version", [1, 2])
def test_a_file_without_a_gap_has_none(version):
    assert load(Path(__file__).parents[1] / "fixtures" / f"model-v{version}.npz").gap is None


@pytest.mark.parametrize("gap", [-1e-9, math.nan, [0.1, 0.2], "small"])
def test_a_file_whose_gap_is_no_bound_is_damaged(path, gap):
    with np.load(path) as arrays:
        contents = dict(arrays)
    np.savez(path, **contents, gap=gap)
    with pytest.raises(ValueError, match=r"damaged.*gap"):
        load(path)
