"""What a model remembers of the file that it was trained on."""

from typing import Any

from fastsoftmax import Model
from fastsoftmax.support.wording import texts


def noted(model: Model | None, name: str) -> Any:
    """What `train` noted of a model's data, or None for a model that was fitted from Python."""
    notes = None if model is None else model.settings.get("data")
    return notes.get(name) if isinstance(notes, dict) else None


def expectations(model: Model) -> dict[str, Any]:
    """The readers' options that match a file's columns to a model's."""
    encoder = model._encoder
    features = (encoder.names or encoder.width) if encoder else model.feature_names or len(model.weights)
    return {"features": features, "encoder": encoder, "first_index": noted(model, "first_index")}


def class_names(model: Model, names: list[str] | None = None) -> list[str] | None:
    """The names of classes that are numbered from 0: those noted in training, or else these."""
    names, classes = noted(model, "class_names") or names, model.classes
    if names and classes.dtype.kind in "iu" and 0 <= classes.min() <= classes.max() < len(names):
        return [str(names[number]) for number in classes.tolist()]
    return None


def shown_classes(model: Model) -> list[str]:
    return class_names(model) or texts(model.classes)
