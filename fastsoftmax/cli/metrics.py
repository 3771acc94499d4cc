"""Loss, top-5 error and confusions, summed over batches of rows."""

from typing import Any

import numpy as np

from fastsoftmax.support.arrays import Array

TOP = 5
COMMONEST = 10


class Tally:
    """Weighted sums. `confusions` is sparse, and indexed by true class, then predicted class."""

    def __init__(self, classes: Array) -> None:
        from scipy.sparse import csr_array

        self.classes, self.rows = classes, 0
        self.confusions = csr_array((len(classes), len(classes)))
        self._loss = self._outside_top = 0.0

    def add(self, log_probabilities: Array, truth: Array, weights: Array) -> None:
        own = np.take_along_axis(log_probabilities, truth[:, None], axis=1)
        # A tie goes to the first class, as in predict.
        earlier = np.arange(len(self.classes)) < truth[:, None]
        ahead = (log_probabilities > own) | ((log_probabilities == own) & earlier)
        self.rows += len(truth)
        self._loss -= float((weights * own[:, 0]).sum())
        self._outside_top += float(weights[ahead.sum(axis=1) >= TOP].sum())
        pairs = (weights, (truth, log_probabilities.argmax(axis=1)))
        self.confusions += type(self.confusions)(pairs, shape=self.confusions.shape)

    def report(self) -> dict[str, Any]:
        """The figures. One that would divide by zero, or top-5 among five classes or fewer, is None."""
        labels, pairs = self.classes.tolist(), self.confusions.tocoo()
        right, actual, predicted = pairs.diagonal(), pairs.sum(axis=1), pairs.sum(axis=0)
        total, wrong = float(actual.sum()), np.flatnonzero((pairs.row != pairs.col) & (pairs.data > 0))
        if not total:
            raise ValueError("There are no rows of weight above 0 to evaluate on.")
        error = float(pairs.data[wrong].sum()) / total
        met = actual + predicted > 0
        f1 = 2 * right[met] / (actual + predicted)[met]
        return {
            "rows": self.rows,
            "loss": self._loss / total,
            "error": error,
            "accuracy": 1 - error,
            "top_5_accuracy": 1 - self._outside_top / total if len(labels) > TOP else None,
            "macro_f1": float(f1.mean()),
            "weighted_f1": float(f1 @ actual[met]) / total,
            "classes": [
                {
                    "label": label,
                    "precision": _ratio(hits, said),
                    "recall": _ratio(hits, had),
                    "f1": _ratio(2 * hits, said + had),
                    "support": had,
                }
                for label, hits, said, had in zip(labels, right, predicted, actual, strict=True)
            ],
            "confusions": [
                {"label": labels[pairs.row[i]], "predicted": labels[pairs.col[i]], "count": pairs.data[i]}
                for i in wrong[np.argsort(-pairs.data[wrong], kind="stable")[:COMMONEST]]
            ],
        }


def _ratio(part: float, whole: float) -> float | None:
    return part / whole if whole else None
