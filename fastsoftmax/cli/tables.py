"""From a training table to features: survey it, learn an encoder, and say what became of each column."""

import warnings
from collections import Counter
from pathlib import Path

import numpy as np

from fastsoftmax.support.arrays import Array
from fastsoftmax.support.wording import counted, first_few
from fastsoftmax.tables import readers
from fastsoftmax.tables.encoding.encoder import Encoder, Irregularities, tallied
from fastsoftmax.tables.encoding.texts import Category, FreeText
from fastsoftmax.tables.label_checks import doubt_copies, doubt_last_column, twins_among
from fastsoftmax.tables.readers.faults import all_of, listing, quote
from fastsoftmax.tables.survey import Survey, survey_of


def surveyed(
    path: Path, data: readers.Data, *, allows_gaps: bool, label_is_last: bool
) -> tuple[readers.Data, Survey]:
    """The columns that are to be used. Every fault is refused at once."""
    survey = survey_of(path, data, allows_gaps=allows_gaps)
    refusal = None
    if data.y is not None:
        refusal = doubt_last_column(survey, data.y, data.label_name) if label_is_last else None
        doubt_copies(survey, data.y)
    if faults := [*filter(None, [refusal]), *(survey.faults[place] for place in sorted(survey.faults))]:
        raise ValueError(all_of(faults))
    for doubt in survey.doubts:
        warnings.warn(doubt[0].upper() + doubt[1:], stacklevel=1)
    names = survey.names and tuple(map(survey.name, survey.kept))
    return data.with_table(survey.table.select(survey.kept))._replace(feature_names=names), survey


def without_gaps(path: Path, data: readers.Data) -> tuple[readers.Data, list[str]]:
    """The rows that have every number, and a sentence if that is not all of them."""
    if data.table is None or (whole := ~np.isnan(data.X).any(axis=1)).all():
        return data, []
    if not whole.any():
        raise ValueError(f"Every row of {path} has a gap, so --missing drop leaves none.")
    y, weights = (None if each is None else each[whole] for each in (data.y, data.weights))
    said = f"Dropped {np.count_nonzero(~whole):,} of the {len(whole):,} rows of {path}, which have gaps."
    return data.with_table(data.table.take(whole))._replace(y=y, weights=weights), [said]


def learn(data: readers.Data, survey: Survey, weights: Array | None, fills_gaps: bool) -> Encoder:
    assert data.table is not None
    free_text = [at for at, place in enumerate(survey.kept) if place in survey.free_text]
    encoder = Encoder.learn(
        data.table,
        np.ones(len(data.X)) if weights is None else weights,
        names=data.feature_names,
        layout=survey.layout,
        free_text=free_text,
        fills_gaps=fills_gaps,
    )
    for at, text in encoder.texts.items():
        if isinstance(text, FreeText) and not text.terms:
            raise ValueError(
                f"{survey.path}, {survey.title(survey.kept[at])}: no training row has a word for --text."
            )
        if isinstance(text, Category) and (twins := twins_among(text.levels)):
            warnings.warn(
                f"In {survey.title(survey.kept[at])}, these count as different levels: {twins}.", stacklevel=1
            )
    return encoder


def check_options(data: readers.Data, encoder: Encoder | None) -> None:
    """A start brings its own encoding, which the options may only repeat."""
    if data.origin is None:
        return
    for place, option in data.origin.asked.items():
        kind = {"category": Category, "text": FreeText}.get(option)
        if kind and not (encoder and isinstance(encoder.texts.get(place), kind)):
            raise ValueError(f"--{option} names a column that the model of --start reads in another way.")


def encoded(data: readers.Data, encoder: Encoder | None, seen: Irregularities) -> readers.Data:
    if encoder is None or data.table is None:
        return data
    return data._replace(X=encoder.encode(data.table, seen), texts=None, feature_names=encoder.feature_names)


def summary(encoder: Encoder, survey: Survey | None, gaps: Counter[str]) -> list[str]:
    """A line for each thing that was done with the columns."""
    titles = [quote(title) if encoder.names else title for title in encoder.titles]
    numbers = [title for at, title in enumerate(titles) if at not in encoder.texts]
    texts = [(titles[at], text) for at, text in encoder.texts.items()]
    kinds = {
        "Numbers": numbers if len(numbers) <= 10 else [f"{len(numbers):,} columns"],
        "Categories, one-hot": [
            f"{title} ({counted(len(text.levels), 'level')})"
            for title, text in texts
            if isinstance(text, Category)
        ],
        "Free text, as TF-IDF": [
            f"{title} ({counted(len(text.terms), 'term')})"
            for title, text in texts
            if isinstance(text, FreeText)
        ],
    }
    lines = [f"{kind}: {first_few(parts)}." for kind, parts in kinds.items() if parts]
    if gaps := +gaps:
        beside = ", beside an indicator" if encoder.flagged else ""
        lines.append(f"Gaps filled with the training mean{beside}: {tallied(gaps)}.")
    if survey and survey.left_out:
        parts = [f"{survey.title(place)}, {why}" for place, why in sorted(survey.left_out.items())]
        lines.append(
            f"Left out: {first_few(parts, '; ')}. --keep {survey.key(min(survey.left_out))} restores it."
        )
    if survey and survey.origin.index_names:
        lines.append(
            f"Left out: the data frame's index, {listing(survey.origin.index_names)}. --keep NAME restores "
            "it."
        )
    return lines
