"""What a model remembers of the file that it was trained on."""

from typing import Any

from fastsoftmax.model.model import Model, class_names, noted
from fastsoftmax.support.wording import texts


def expectations(model: Model) -> dict[str, Any]:
    """The readers' options that match a file's columns to a model's."""
    encoder = model._encoder
    features = (encoder.names or encoder.width) if encoder else model.feature_names or len(model.weights)
    return {"features": features, "encoder": encoder, "first_index": noted(model, "first_index")}


def shown_classes(model: Model) -> list[str]:
    return class_names(model) or texts(model.classes)
