"""What a user may choose about how a table's columns become features."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass

from fastsoftmax.kernels.api import checks

MISSING = ("mean", "drop", "error")


@dataclass(frozen=True, kw_only=True)
class Encoding:
    """How `train` reads a data frame's columns. The defaults are those of the command line.

    Without these choices, numbers stay numbers, other columns are categories, and identifiers are left out.

    Parameters
    ----------
    text : column name, or a list of them
        Free text, which becomes the TF-IDF of its words and pairs of words.
    category : column name, or a list of them
        Codes, each of which gets a feature of its own.
    keep : column name, or a list of them
        Columns to take as they are, though they look like identifiers or hold a missing-value code.
    missing : {"mean", "drop", "error"}, default "mean"
        For a gap among numbers: fill it, beside an indicator; leave its row out; or raise.
    standardize : bool, default True
        Scale the numeric columns for the fit, so that the penalty treats them alike. The model takes raw
        values either way.

    Examples
    --------
    >>> import pandas as pd
    >>> pets = pd.DataFrame({"legs": [4, 0, 4, 0], "kg": [4.0, 0.1, None, 0.2]})
    >>> fs.train(pets, ["cat", "fish"] * 2, encoding=fs.Encoding(category="legs")).feature_names
    ('kg', 'kg is missing', 'legs=0', 'legs=4')
    """

    text: Hashable | Iterable[Hashable] = ()
    category: Hashable | Iterable[Hashable] = ()
    keep: Hashable | Iterable[Hashable] = ()
    missing: str = "mean"
    standardize: bool = True

    def __post_init__(self) -> None:
        for option in ("text", "category", "keep"):
            given = getattr(self, option)
            is_list = isinstance(given, Iterable) and not isinstance(given, str)
            object.__setattr__(self, option, tuple(given) if is_list else (given,))
        checks.one_of("missing", self.missing, MISSING)
        if self.standardize not in (True, False):
            raise TypeError(f"standardize must be True or False, but is {self.standardize!r}.")
