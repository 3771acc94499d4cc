"""Finding a model's columns by position, where they have no names."""

from collections.abc import Sequence
from enum import StrEnum


class Role(StrEnum):
    """What training made of a column."""

    FEATURE = "feature"
    LABEL = "label"
    LEFT_OUT = "left out"  # by the program, as an identifier is
    DROPPED = "dropped"  # by the user, or taken for weights


def match_layout(
    layout: Sequence[Role], present: Sequence[int], free: Sequence[int], label: int | None, labelled: bool
) -> tuple[list[int], int | None] | None:
    """The features' and the label's columns, in a table like the training table; or None.

    `free` is the present columns that no option has taken, and `label` is one that an option gave. The table
    may lack the dropped columns, then also the label, then the identifiers instead, then both.
    """
    known = set() if label is None else {Role.LABEL}
    absences = ((), (Role.LABEL,), (Role.LEFT_OUT,), (Role.LABEL, Role.LEFT_OUT))
    trials = [(present, set[Role]()), *((free, {Role.DROPPED, *known, *absent}) for absent in absences)]
    for columns, absent in trials:
        roles = [role for role in layout if role not in absent]
        if len(roles) != len(columns):
            continue
        features = [column for column, role in zip(columns, roles, strict=True) if role == Role.FEATURE]
        found = columns[roles.index(Role.LABEL)] if Role.LABEL in roles else label
        fits = found == label if label is not None else found in free or not labelled
        if fits and set(features) <= set(free):
            return features, found
    return None
