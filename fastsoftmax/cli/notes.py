"""What a model remembers of the file that it was trained on."""

from typing import Any

from fastsoftmax import Model, files


def note_source(model: Model, source: files.Data) -> None:
    """Add what the other commands need to know of the file."""
    model.feature_names = source.feature_names or model.feature_names
    model.settings["data"] = {"label": source.label_name, "image_shape": source.image_shape}


def noted(model: Model, name: str) -> Any:
    """What `train` noted of a model's data, or None for a model that was fitted from Python."""
    notes = model.settings.get("data")
    return notes.get(name) if isinstance(notes, dict) else None


def features_of(model: Model) -> tuple[str, ...] | int:
    """What the readers match a file's columns to."""
    return model.feature_names or len(model.weights)
