"""From a training table to features: survey it, learn an encoder, and say what became of each column."""

from collections import Counter
from pathlib import Path

import numpy as np

from fastsoftmax.support.arrays import Array
from fastsoftmax.support.spelling import spelled
from fastsoftmax.support.warning import warn_caller
from fastsoftmax.support.wording import counted, first_few
from fastsoftmax.tables.encoding.encoder import Encoder, tallied
from fastsoftmax.tables.encoding.texts import Category, FreeText
from fastsoftmax.tables.label_checks import doubt_copies, doubt_last_column, twins_among
from fastsoftmax.tables.labels import leaving_out
from fastsoftmax.tables.readers.faults import all_of, listing, quote
from fastsoftmax.tables.readers.records import Data
from fastsoftmax.tables.survey import Survey, survey_of


def surveyed(
    source: Path | str, data: Data, *, allows_gaps: bool, label_is_last: bool
) -> tuple[Data, Survey]:
    """The columns that are to be used. Every fault is refused at once."""
    survey = survey_of(source, data, allows_gaps=allows_gaps)
    refusal = None
    if data.y is not None:
        refusal = doubt_last_column(survey, data.y, data.label_name) if label_is_last else None
        doubt_copies(survey, data.y)
    if faults := [*filter(None, [refusal]), *(survey.faults[place] for place in sorted(survey.faults))]:
        raise ValueError(all_of(faults))
    for doubt in survey.doubts:
        warn_caller(doubt[0].upper() + doubt[1:], UserWarning)
    names = survey.names and tuple(map(survey.name, survey.kept))
    return data.with_table(survey.table.select(survey.kept))._replace(feature_names=names), survey


def without_gaps(source: Path | str, data: Data, weights: Array | None) -> tuple[Array | None, list[str]]:
    """Weights for the rows that have every number, and a sentence if that is not all of them."""
    if data.table is None or not (gappy := np.isnan(data.X).any(axis=1)).any():
        return weights, []
    if not np.any(weights := leaving_out(gappy, weights)):
        raise ValueError(f"Every row of {source} has a gap, so {spelled('missing', 'drop')} leaves none.")
    return weights, [
        f"Dropped {np.count_nonzero(gappy):,} of the {len(gappy):,} rows of {source}, which have gaps."
    ]


def learn(data: Data, survey: Survey, weights: Array | None, fills_gaps: bool) -> Encoder:
    assert data.table is not None
    if weights is not None and not weights.any():
        raise ValueError("sample_weight is zero for every row, but at least one weight must be above zero.")
    kept = survey.kept
    encoder = Encoder.learn(
        data.table,
        np.ones(len(data.X)) if weights is None else weights,
        names=data.feature_names,
        layout=survey.layout,
        free_text={at for at, place in enumerate(kept) if place in survey.free_text},
        kept_whole={at for at, place in enumerate(kept) if place in survey.origin.asked},
        fills_gaps=fills_gaps,
    )
    for at, text in encoder.texts.items():
        title = survey.title(kept[at])
        if isinstance(text, FreeText) and not text.terms:
            raise ValueError(f"{survey.path}, {title}: no training row has a word for {spelled('text')}.")
        if isinstance(text, Category) and (twins := twins_among(text.levels)):
            warn_caller(f"In {title}, these count as different levels: {twins}.", UserWarning)
    return encoder


def _titles(encoder: Encoder) -> list[str]:
    return [quote(title) if encoder.names else title for title in encoder.titles]


def summary(encoder: Encoder, gaps: Counter[str]) -> list[str]:
    """A line for each kind of column."""
    titles = _titles(encoder)
    numbers = [titles[at] for at in encoder.numeric]
    texts = [(titles[at], text) for at, text in encoder.texts.items()]
    kinds = {
        "Numbers": numbers if len(numbers) <= 10 else [f"{len(numbers):,} columns"],
        "Categories, one-hot": [
            f"{title} ({counted(text.size, 'level')})" for title, text in texts if isinstance(text, Category)
        ],
        "Free text, as TF-IDF": [
            f"{title} ({counted(text.size, 'term')})" for title, text in texts if isinstance(text, FreeText)
        ],
    }
    lines = [f"{kind}: {first_few(parts)}." for kind, parts in kinds.items() if parts]
    if gaps := +gaps:
        beside = ", beside an indicator" if encoder.flagged else ""
        lines.append(f"Gaps filled with the training mean{beside}: {tallied(gaps)}.")
    return lines


def surprises(encoder: Encoder, survey: Survey) -> list[str]:
    """A line for each thing that was done which the user may want undone."""
    lines, titles = [], _titles(encoder)
    if encoder.codes:
        columns = [encoder.numeric[code.place] for code in encoder.codes]
        parts = [f"{code.spelling} in {titles[at]}" for at, code in zip(columns, encoder.codes, strict=True)]
        lines.append(
            f"Far outside the rest, so taken as a gap with an indicator of its own: {first_few(parts)}. "
            f"{spelled('keep', survey.key(survey.kept[columns[0]]))} takes it as a number."
        )
    if survey.left_out:
        parts = [f"{survey.title(place)}, {why}" for place, why in sorted(survey.left_out.items())]
        keep = spelled("keep", survey.key(min(survey.left_out)))
        lines.append(f"Left out: {first_few(parts, '; ')}. {keep} restores it.")
    if names := survey.origin.index_names:
        lines.append(
            f"Left out: the data frame's index, {listing(names)}. {spelled('keep', 'NAME')} restores it."
        )
    return lines
