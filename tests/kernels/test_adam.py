"""`adam_update`, against Loshchilov and Hutter's algorithm in float64."""

import numpy as np
import pytest
import reference as ref
from hypothesis import given
from hypothesis import strategies as st
from reference import assert_all_close, normal

import fastsoftmax as fs

layouts = st.sampled_from(list(ref.WRITABLE_LAYOUTS.values()))


@given(
    st.tuples(st.integers(0, 200), st.integers(1, 200)),
    st.sampled_from(ref.FLOATS),
    st.tuples(layouts, layouts, layouts, layouts),
    st.sampled_from([{}, {"betas": (0.5, 0.9), "eps": 1e-3, "weight_decay": 0.2}, {"betas": (0, 0)}]),
)
def test_steps_match_the_reference_in_any_layouts(shape, dtype, layouts, options):
    expected = normal(shape, dtype), np.zeros(shape, dtype), np.zeros(shape, dtype)
    state = [layout(each) for layout, each in zip(layouts, expected, strict=False)]
    for step in (1, 2, 3):
        grad = normal(shape, dtype, seed=step)
        fs.adam_update(state[0], layouts[3](grad), 0.1, *state[1:], step, **options)
        expected = ref.adam_step(expected[0], grad, 0.1, *expected[1:], step, **options)
    assert_all_close(state, expected, dtype, roundings=8)


def test_tiny_gradients_keep_their_running_means():
    state, expected = np.zeros((3, 9), np.float32), np.zeros((3, 9))
    for step in range(1, 20):
        fs.adam_update(state[0], np.full(9, 1e-14), 0.1, *state[1:], step, eps=1e-20)
        expected = ref.adam_step(expected[0], np.full(9, 1e-14), 0.1, *expected[1:], step, eps=1e-20)
    np.testing.assert_allclose(state, expected, rtol=1e-5)


def test_a_loop_of_kernels_is_the_adam_solver():
    X, y = ref.learnable()
    state = np.zeros((3, 8, 3))
    for step in range(1, 21):
        _, *gradients = fs.loss_and_gradient(X, y, state[0, :-1], state[0, -1])
        fs.adam_update(state[0], np.vstack(gradients), 0.05, *state[1:], step)
    model = fs.train(X, y, C=np.inf, solver=fs.Adam(0.05, batch_size=None, epochs=20))
    np.testing.assert_allclose(np.vstack([model.weights, model.bias]), state[0], atol=1e-9)


@pytest.mark.parametrize(
    ("argument", "value"),
    [
        ("params", ref.read_only(np.zeros(3))),
        ("grad", np.ones(4)),
        ("first", np.zeros(3, np.float32)),
        ("second", np.zeros(2)),
        ("step", 0),
        ("learning_rate", -1),
        ("betas", (0.9, 1)),
        ("betas", 0.9),
        ("eps", 0),
        ("weight_decay", np.nan),
    ],
)
def test_a_bad_argument_is_refused_before_anything_changes(argument, value):
    state = {name: np.zeros(3) for name in ("params", "first", "second")}
    with pytest.raises(ValueError, match=rf"^{argument}\b"):
        fs.adam_update(**state | {"grad": np.ones(3), "learning_rate": 0.1, "step": 1, argument: value})
    assert not any(each.any() for each in state.values())


def test_one_array_cannot_be_both_running_means():
    with pytest.raises(ValueError, match="second overlaps first"):
        fs.adam_update(np.zeros(3), np.ones(3), 0.1, *[np.zeros(3)] * 2, 1)


def test_a_data_frame_cannot_be_written_in_place():
    frame = pytest.importorskip("pandas").DataFrame(np.zeros((2, 3)))
    with pytest.raises(TypeError, match=r"params is written in place.*not DataFrame"):
        fs.adam_update(frame, np.ones((2, 3)), 0.1, *np.zeros((2, 2, 3)), 1)
    with pytest.raises(TypeError, match=r"out is written in place.*not DataFrame"):
        fs.softmax(np.ones((2, 3)), out=frame)
