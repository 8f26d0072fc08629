"""No argument of a function in `tfcy.ops` ends the process. See `op_arguments.py`."""

import numpy as np
import pytest

import tfcy
from tests.fuzz.op_arguments import find_crashes
from tests.support import invalid, run_python
from tfcy import ops

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("first", [0, 150])
def test_seeded_calls(first):
    assert list(find_crashes(first, first + 150)) == []


def test_calls_on_which_tensorflow_crashes_or_the_compiler_failed():
    code = """
        from tests.fuzz.op_arguments import try_calls
        x, images = floats(3, 4), floats(2, 6, 7, 3)
        calls = {
            "m.gather(x, [1], batch_dims=3)": x,
            "m.gather(x, 0, axis=1, batch_dims=-2)": x,
            "m.split(x, [[1], [3]], 1, 2)": x,
            "m.split(x, np.array(4), 1, 1)": x,
            "m.transpose(x, [[0]])": floats(),
            "m.while_loop(lambda k: k < 5, lambda k: k + 1, [0], maximum_iterations=[3, 4])": x,
            "m.nn.conv2d(x, m.ones([2, 3, 3, 2]), 2, 'VALID', dilations=[1, 4])": images,
            "m.nn.conv2d(x, m.ones([2, 2, 3, 1]), 1, [[1, 1], [1, 1]])": images,
            "m.nn.depthwise_conv2d(x, m.ones([7, 2, 3, 1]), 1, 'VALID')": images,
            "m.reduce_max(x, 0)": np.zeros((0, 2)),
            "m.map_fn(lambda row: m.constant(1), x)": x,
            "~x": np.uint8([1]),
        }
        try_calls(("", expression, {"x": value}) for expression, value in calls.items())
    """
    run_python(code)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda x: ops.gather(x, [1], batch_dims=3), r"batch_dims is 3, .* shape \(1,\)"),
        (lambda x: ops.split(x, [[1], [3]], num=2), "sizes must have rank 1"),
        (lambda x: ops.transpose(x, [[0]]), "perm must have rank 1"),
        (
            lambda x: ops.nn.conv2d(x[None, None, None], np.ones((0, 1, 4, 1)), 1, "SAME"),
            "filters must have a height",
        ),
        (
            lambda x: ops.while_loop(lambda _: True, ops.sin, [x], maximum_iterations=[1, 2]),
            "maximum_iterations",
        ),
    ],
)
def test_the_argument_is_named(call, words):
    with invalid(words):
        tfcy.function(call)(np.ones(4))


def test_explicit_padding_is_checked_with_onednn_too():
    code = """
        from tfcy import ops

        x, filters = floats(1, 4, 4, 3), floats(2, 2, 3, 1)
        for convolve in ops.nn.conv2d, ops.nn.depthwise_conv2d:
            assert convolve(x, filters, 1, [[0, 0], [1, 1], [1, 0], [0, 0]]).shape[:3] == (1, 5, 4)
            for padding in (
                [[1, 1], [1, 1]],
                [[0, 0], [-1, 1], [1, 1], [0, 0]],
                [[0, 1], [1, 1], [1, 1], [0, 0]],
                [[0, 0], [1, 1], [1, 1], [1, 0]],
            ):
                with invalid("explicit padding"):
                    convolve(x, filters, 1, padding)
        with invalid("explicit padding"):
            tfcy.raw_ops.Conv2D(x, filters, [1, 1, 1, 1], "EXPLICIT")
    """
    run_python(code, env={"TF_ENABLE_ONEDNN_OPTS": "1"})


def test_the_gradient_of_a_convolution_whose_result_may_be_empty():
    """With oneDNN, an empty result has the wrong shape, and TensorFlow raises in its gradient."""
    code = """
        from tfcy import ops

        @tfcy.function(input_signature=[tfcy.TensorSpec([None, None, None, 1])])
        def of_kernel(images):
            kernel = ops.ones([1, 2, 1, 1])
            return tfcy.gradients(ops.nn.conv2d(images, kernel, 1, "VALID"), kernel)[0]

        for width, slope in (1, 0), (3, 4):
            expected = np.full((1, 2, 1, 1), slope, np.float32)
            assert_same(of_kernel(np.ones((2, 1, width, 1))).numpy(), expected)
    """
    run_python(code, env={"TF_ENABLE_ONEDNN_OPTS": "0"})
