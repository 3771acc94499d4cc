"""What a fit takes over from the model that it starts from, and what it must not lose."""

from typing import Any

import numpy as np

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
