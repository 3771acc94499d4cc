"""What can be read off a user's X besides its numbers."""


def column_names(X: object) -> tuple[str, ...] | None:
    """A data frame's column names, if they are all text."""
    names = tuple(getattr(X, "columns", ()))
    return names if names and all(isinstance(name, str) for name in names) else None
