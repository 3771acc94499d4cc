"""sgd_update."""

import numpy as np
import pytest
import reference as ref
from numpy.testing import assert_array_equal
from reference import assert_all_close, assert_close, normal

import fastsoftmax as fs

each_float = pytest.mark.parametrize("dtype", ref.FLOATS)


def check(parameters, gradient, velocity, dtype, decay, momentum):
    p, g, v = (array.astype(float) for array in (parameters, gradient, velocity))
    options = {"momentum": momentum, "velocity": velocity} if momentum else {}
    for _ in range(2):
        assert fs.sgd_update(parameters, gradient, 0.1, weight_decay=decay, **options) is None
        v = momentum * v + g + decay * p
        p = p - 0.1 * v
    assert_close(parameters, p, dtype, p.shape, roundings=4)
    assert_array_equal(gradient, g)
    if momentum:
        assert_close(velocity, v, dtype, p.shape, roundings=4)


@each_float
@pytest.mark.parametrize("decay", [0.0, 0.03])
@pytest.mark.parametrize("momentum", [0.0, 0.9])
def test_every_length_follows_the_update_rule(dtype, decay, momentum):
    for length in [0, *ref.WIDTHS, 600_011]:
        check(*normal((3, length), dtype), dtype, decay, momentum)


@each_float
@pytest.mark.parametrize("layout", ref.WRITABLE_LAYOUTS)
@pytest.mark.parametrize("changed", [(0,), (1,), (2,), (0, 1, 2)], ids=str)
def test_any_mix_of_layouts_is_updated_in_place(dtype, layout, changed):
    for shape in [(37,), (9, 21), (3, 4, 5)]:
        arrays = enumerate(normal((3, *shape), dtype))
        check(*(ref.LAYOUTS[layout](a) if i in changed else a for i, a in arrays), dtype, 0.03, 0.9)


@each_float
def test_the_gradient_may_be_read_only_and_broadcast(dtype):
    parameters, gradient, velocity = normal((3, 9, 21), dtype)
    check(parameters, np.broadcast_to(gradient[0], (9, 21)), velocity, dtype, 0.03, 0.9)


def test_nan_in_the_gradient_reaches_one_parameter_only():
    parameters, gradient = normal((2, 37))
    gradient[5] = np.nan
    expected = parameters - 0.1 * gradient
    fs.sgd_update(parameters, gradient, 0.1)
    assert_close(parameters, expected, float)


@pytest.mark.parametrize(
    ("argument", "value"),
    [
        ("parameters", ref.read_only(np.ones((2, 3)))),
        ("gradient", np.ones((3, 2))),
        ("velocity", None),
        ("velocity", np.ones(6)),
        ("velocity", ref.read_only(np.ones((2, 3)))),
        ("learning_rate", np.nan),
        ("momentum", -0.5),
        ("weight_decay", -0.5),
    ],
)
def test_a_bad_argument_is_refused_before_writing(argument, value):
    arrays = {name: np.ones((2, 3)) for name in ("parameters", "gradient", "velocity")}
    with pytest.raises(ValueError, match=argument):
        fs.sgd_update(**arrays | {"learning_rate": 0.1, "momentum": 0.9, argument: value})
    assert_all_close(arrays.values(), np.ones((3, 2, 3)), float, roundings=0)


def test_the_velocity_may_not_be_the_parameters():
    parameters = np.ones(5)
    with pytest.raises(ValueError, match="velocity"):
        fs.sgd_update(parameters, np.ones(5), 0.1, momentum=0.9, velocity=parameters)


@pytest.mark.parametrize("parameters", [[1.0, 2.0], np.ones(2, int), np.ones(2, complex)], ids=repr)
def test_parameters_must_be_a_float_array(parameters):
    with pytest.raises((TypeError, ValueError), match="parameters"):
        fs.sgd_update(parameters, np.ones(2), 0.1)
