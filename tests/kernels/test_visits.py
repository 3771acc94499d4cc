"""The rows of an epoch of dual ascent."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from fastsoftmax.solvers.exact.plan.dual import LEAST_VISITS, Visits


@given(st.integers(1, 20_000), st.booleans(), st.booleans())
def test_an_epoch_takes_each_row_that_is_due_once(count, skipping, is_shuffled):
    random, visits = np.random.default_rng(count), Visits(count, is_shuffled)
    activity, used = random.exponential(size=(2 * count, 2)) ** 4, 2 * np.arange(count) if skipping else None
    assert np.array_equal(np.sort(visits.draw()), np.arange(count))
    own, taken = activity[::2] if skipping else activity[:count], np.zeros(count)
    for _ in range(10):
        np.testing.assert_allclose(visits.note(activity, used), own.sum(axis=0))
        order = visits.draw()
        assert len(np.unique(order)) == len(order)
        taken[order] += 1
    assert (np.abs(taken - 10 * np.clip((own / own.mean(axis=0)).sum(axis=1), LEAST_VISITS, 1)) <= 1).all()


def test_rows_that_are_sorted_by_class_are_well_mixed():
    for count in (1000, 4096, 50_001):
        classes = Visits(count, False).draw() * 10 // count
        for lag in (1, 2, 4, 16):
            assert abs(np.mean(classes[lag:] == classes[:-lag]) - 0.1) < 5 * 0.3 / np.sqrt(count)
