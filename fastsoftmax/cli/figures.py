"""An evaluation's figures, for JSON and for the terminal."""

import math
from typing import Any

import numpy as np

from fastsoftmax import Evaluation

COMMONEST = 10


def percent(share: float | None) -> str | None:
    return None if share is None else f"{share:.2%}"


def headline(result: Evaluation) -> dict[str, Any]:
    names = "rows", "loss", "error", "accuracy", "majority_accuracy", "auc"
    return {name: value for name in names if (value := getattr(result, name)) is not None}


def headline_facts(result: Evaluation) -> dict[str, str | None]:
    """The accuracy stands beside what guessing gives, so that a useless model looks useless."""
    return {
        "loss": f"{result.loss:.5f}",
        "accuracy": f"{result.accuracy:.2%}",
        "majority class": f"{result.majority_accuracy:.2%}",
        "AUC": None if result.auc is None else f"{result.auc:.4f}",
    }


def in_full(result: Evaluation) -> dict[str, Any]:
    """A figure that does not apply is None."""
    labels, pairs = result.classes.tolist(), result._confusions.tocoo()
    wrong = np.flatnonzero((pairs.row != pairs.col) & (pairs.data > 0))
    by_class = {name: getattr(result, name).tolist() for name in ("precision", "recall", "f1", "support")}
    return {
        **headline(result),
        **{name: getattr(result, name) for name in ("auc", "top_5_accuracy", "macro_f1", "weighted_f1")},
        "classes": [
            {"label": label}
            | {name: None if math.isnan(each[at]) else each[at] for name, each in by_class.items()}
            for at, label in enumerate(labels)
        ],
        "confusions": [
            {"label": labels[pairs.row[i]], "predicted": labels[pairs.col[i]], "count": pairs.data[i]}
            for i in wrong[np.argsort(-pairs.data[wrong], kind="stable")[:COMMONEST]]
        ],
    }
