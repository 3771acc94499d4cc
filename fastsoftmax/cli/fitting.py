"""The flags of `train` that describe the fit, as the library's arguments."""

import dataclasses
import math
from collections.abc import Collection
from typing import Any

import click
import numpy as np

from fastsoftmax.cli.labels import class_indices
from fastsoftmax.cli.options import as_flag
from fastsoftmax.data.labels import ClassWeight
from fastsoftmax.solvers.base import Solver
from fastsoftmax.support.arrays import Array
from fastsoftmax.training.api import SOLVERS


def choose_solver(name: str | None, seed: int, **flags: Any) -> Solver:
    """The named solver; without a name, the first that takes every flag given."""
    given = {flag: value for flag, value in flags.items() if value is not None}
    candidates = [name] if name else list(SOLVERS)
    for candidate in candidates:
        known = {field.name for field in dataclasses.fields(SOLVERS[candidate])}
        if given.keys() <= known:
            return SOLVERS[candidate](**given, **{"seed": seed} if "seed" in known else {})
    spelled = {flag: as_flag(flag, value is not False) for flag, value in given.items()}
    if name:
        foreign = ", ".join(spelled[flag] for flag in given if flag not in known)
        raise click.UsageError(f"--solver {name} takes no {foreign}.")
    raise click.UsageError(f"No one solver takes all of {', '.join(spelled.values())}.")


def parse_C(context: click.Context, parameter: click.Parameter, text: str | None) -> float | str | None:
    if text is None or text == "auto":
        return text
    if not _float(text) > 0:
        raise click.BadParameter(f"{text!r} is not a number above 0, inf or auto.")
    return float(text)


def describe_choice(C: float, tried: Collection[float]) -> str:
    """What `-C auto` chose, and what it means if the search ended there."""
    if min(tried) < C < max(tried):
        return f"Chose C = {C:g}."
    if min(tried) == C:
        end, causes = "least", "the features say little of the labels, or their values are huge"
    else:
        end, causes = "greatest", "the fit needs no penalty, or the features' values are tiny"
    return f"Chose C = {C:g}, the {end} value tried. Either {causes} and need --standardize."


def parse_class_weight(
    context: click.Context, parameter: click.Parameter, given: tuple[str, ...]
) -> ClassWeight:
    if given == ("balanced",):
        return "balanced"
    weights = {}
    for text in given:
        label, equals, weight = text.rpartition("=")
        if not (equals and 0 <= _float(weight) < math.inf):
            raise click.BadParameter(
                f"{text!r} is not LABEL=WEIGHT with a weight of 0 or more, or balanced alone."
            )
        weights[label] = float(weight)
    return weights or None


def for_classes(class_weight: ClassWeight, classes: Array) -> ClassWeight:
    """The same weights, keyed by the classes that the typed labels stand for."""
    if not isinstance(class_weight, dict):
        return class_weight
    return {
        classes[class_indices(np.array([label]), classes, "--class-weight")].item(): weight
        for label, weight in class_weight.items()
    }


def _float(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan
