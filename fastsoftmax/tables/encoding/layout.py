"""Finding a model's columns by position, where they have no names."""

import itertools
from collections.abc import Sequence
from enum import StrEnum


class Role(StrEnum):
    """What training made of a column."""

    FEATURE = "feature"
    LABEL = "label"
    LEFT_OUT = "left out"  # by the program, as an identifier is
    DROPPED = "dropped"  # by the user, or taken for weights


def match_layout(
    layout: Sequence[Role],
    present: Sequence[int],
    free: Sequence[int],
    label: int | None,
    labelled: bool,
    advice: str = "Leave those out.",
) -> tuple[list[int], int | None] | None:
    """The features' and the label's columns, in a table like the training table; or None.

    `free` is the present columns that no option has taken, and `label` is one that an option gave. The table
    may lack its label, its identifiers or its dropped columns. If that leaves a doubt, it raises ValueError.
    """
    matches: dict[tuple[int, ...], int | None] = {}
    for columns, *absent in itertools.product(
        (present, free), (None, Role.DROPPED), (None, Role.LABEL), (None, Role.LEFT_OUT)
    ):
        roles = [role for role in layout if role not in absent]
        if len(roles) != len(columns):
            continue
        features = tuple(column for column, role in zip(columns, roles, strict=True) if role == Role.FEATURE)
        found = columns[roles.index(Role.LABEL)] if Role.LABEL in roles else label
        fits = found == label if label is not None else found in free or not labelled
        if fits and set(features) <= set(free):
            if len(roles) == len(layout) and columns is present:
                return list(features), found
            matches.setdefault(features, found)
    if len(matches) > 1:
        unused = " or ".join(
            str([column + 1 for column in free if column not in features]) for features in sorted(matches)
        )
        raise ValueError(
            f"The table has no header, and the columns that are not the model's features may be {unused}. "
            + advice
        )
    return next(((list(features), found) for features, found in matches.items()), None)
