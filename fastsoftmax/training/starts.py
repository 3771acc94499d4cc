"""What a fit takes over from the model that it starts from, and what it must not lose."""

from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from fastsoftmax.data.labels import looks_measured
from fastsoftmax.model.model import Model
from fastsoftmax.support.arrays import Array
from fastsoftmax.support.wording import first_few

_DEFAULT_PENALTY = {"C": 1.0, "l1_ratio": 0.0, "grouped": False, "penalty_factor": None}


def penalty_options(start: Model | None, **given: Any) -> dict[str, Any]:
    """The given options of the penalty. One that is None takes the start's value, or else its default."""
    settings = start.settings if isinstance(start, Model) else {}
    options = {
        name: settings.get(name, _DEFAULT_PENALTY[name]) if value is None else value
        for name, value in given.items()
    }
    if given["grouped"] is None and options["l1_ratio"] == 0:  # there is no L1 part to group
        options["grouped"] = False
    return options


def empty_classes(model: Model) -> Array:
    """The numbers of the classes of which it has never seen a row."""
    return np.array(model.settings.get("empty_classes", []), int)


def classes_with(start: Model, labels: Array) -> Array:
    """Its classes and any new labels, sorted if its own are. Text and numbers are never mixed."""
    own = np.asarray(start.classes)
    known = own.tolist()
    new = sorted(set(labels.tolist()) - set(known))
    if not new or not any(all(isinstance(each, kind) for each in known + new) for kind in (str, Real)):
        return own
    if looks_measured(np.array([each for each in new if isinstance(each, Real)]), len(labels) * 2):
        return own
    merged = sorted(known + new) if known == sorted(known) else known + new
    return np.array(merged, own.dtype if own.dtype.kind in "OT" else None)


def grown(start: Model, classes: Array) -> Model:
    """With these classes, which include its own. A new one starts with the mean of the others' scores."""
    places = {label: place for place, label in enumerate(classes.tolist())}
    own = np.asarray(start.classes).tolist()
    if classes.ndim != 1 or not places.keys() >= set(own):
        raise ValueError("the model has classes that are not in `classes`.")
    if list(places) == own:
        return start
    columns, present = [places[label] for label in own], np.delete(np.arange(len(own)), empty_classes(start))
    table = np.vstack([start.weights, start.bias])
    wider = np.repeat(table[:, present].mean(axis=1, keepdims=True), len(classes), axis=1)
    wider[:, columns] = table
    empty = np.delete(np.arange(len(classes)), np.take(columns, present)).tolist()
    settings = start.settings | {"empty_classes": empty}
    return replace(start, weights=wider[:-1], bias=wider[-1], classes=classes, settings=settings)


def refuse_lost_classes(start: Model, empty: Array) -> None:
    """At the optimum, a class without rows is never predicted. `empty` has the numbers of such classes."""
    lost = np.setdiff1d(empty, empty_classes(start))
    if len(lost):
        labels = first_few(map(repr, np.asarray(start.classes)[lost].tolist()))
        noun = "classes" if len(lost) > 1 else "class"
        raise ValueError(
            f"no row has the {noun} {labels}. The exact solver finds the optimum of "
            "these rows alone, and would forget what the model knows. Include rows of every class, or "
            "update the model with SGD."
        )
