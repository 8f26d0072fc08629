"""The gradient of an empty tensor is empty, and that of the weights beside it is zero."""

import numpy as np
import pytest

import tfcy
from tests.building.test_ops import evaluate
from tests.support import assert_same, run_python
from tfcy import ops

# `x` has images, and `w` is a kernel.
WINDOWS = [
    *(f"m.nn.{kind}_pool2d(x, 2, 2, 'SAME')" for kind in ("max", "avg")),
    *(f"m.nn.{kind}conv2d(x, w, 2, 'SAME')" for kind in ("", "depthwise_")),
    "m.nn.conv2d(x, w, 1, 'SAME', dilations=2)",
    "m.nn.max_pool2d(m.nn.relu(m.nn.conv2d(x, w, 1, 'SAME')), 2, 2, 'SAME')",
    "raw.MaxPoolV2(x, [1, 2, 2, 1], [1, 2, 2, 1], 'SAME')",
    *(f"raw.{kind}Pool3D(x[:, None], [1] * 5, [1, 1, 2, 2, 1], 'SAME')" for kind in ("Max", "Avg")),
    "raw.Conv2DBackpropInput(m.shape(x) * [1, 2, 2, 1], w, x, [1, 2, 2, 1], 'SAME')",
]
OTHERS = [
    *(f"m.image.resize(x, [3, 9], '{how}')" for how in ("bilinear", "nearest", "bicubic")),
    "raw.LRN(x, 2)",
    *(
        f"raw.FusedBatchNormV3({x}, w[0, 0, 0], w[0, 0, 1], *[[1.0] * 3] * 2, "
        f"data_format={layout!r}, is_training={flag})[0]"
        for x, layout in (
            ("x", "NHWC"),
            ("x[:, None]", "NDHWC"),
            ("m.transpose(x[:, None], [0, 4, 1, 2, 3])", "NCDHW"),
        )
        for flag in (True, False)
    ),
    "m.nn.softmax_cross_entropy_with_logits(x, m.nn.bias_add(x, w[0, 0, 0]))",
    "m.nn.sparse_softmax_cross_entropy_with_logits(m.argmax(x, -1), x @ w[0, 0])",
    "slope(m.nn.relu(x @ w[0, 0]) ** 3, x)",
]


def slopes(case, shape):
    def function(x, w):
        [y] = evaluate(case, {"x": x, "w": w})
        found = tfcy.gradients(y * y, [x, w])
        return [found[0], w * 0 if found[1] is None else found[1]]

    return tfcy.function(function, [tfcy.TensorSpec(shape), tfcy.TensorSpec([2, 2, 3, 3])])


def check_all():
    kernel = np.ones((2, 2, 3, 3), np.float32)
    images = np.random.default_rng(0).random((2, 4, 6, 3), np.float32)
    for case in WINDOWS + OTHERS:
        print(case, flush=True)
        expected = [slope.numpy() for slope in slopes(case, images.shape)(images, kernel)]
        for shape, empties in (
            ([0, 4, 6, 3], [images[:0]]),
            ([None, 4, 6, 3], [images[:0]]),
            ([None, None, None, 3], [images[:0], *[images[:, :0]] * (case in WINDOWS)]),
        ):
            function = slopes(case, shape)
            if shape[0] is None:  # this also leaves numbers in the memory that is used next
                found = [slope.numpy() for slope in function(images, kernel)]
                assert_same(found, expected, rtol=1e-4, atol=1e-3)
            for empty in empties:
                assert_same([x.numpy() for x in function(empty, kernel)], [empty, kernel * 0])


@pytest.mark.parametrize("is_training", [False, True])
@pytest.mark.parametrize("layout", ["NDHWC", "NCDHW"])
def test_the_batch_norm_of_volumes_has_the_gradient_of_its_formula(layout, is_training):
    random = np.random.default_rng(0)
    order = [0, 1, 2, 3, 4] if layout == "NDHWC" else [0, 4, 1, 2, 3]
    x, weights = random.normal(size=(2, 2, 4, 5, 6, 3)).astype(np.float32)
    scale, offset, *statistics = random.random((4, 3), np.float32) + 1

    def both(x, scale, offset):
        mean, variance = statistics
        fused = tfcy.raw_ops.FusedBatchNormV3(
            ops.transpose(x, order),
            *(scale, offset, mean, variance),
            epsilon=0.1,
            data_format=layout,
            is_training=is_training,
        )[0]
        if is_training:
            mean = ops.reduce_mean(x, [0, 1, 2, 3])
            variance = ops.reduce_mean((x - mean) ** 2, [0, 1, 2, 3])
        plain = ops.transpose((x - mean) * (variance + 0.1) ** -0.5 * scale + offset, order)
        losses = [y * weights.transpose(order) for y in (fused, plain)]
        return [tfcy.gradients(loss, [x, scale, offset]) for loss in losses]

    found, expected = ([g.numpy() for g in some] for some in tfcy.function(both)(x, scale, offset))
    assert_same(found, expected, rtol=1e-4, atol=1e-4)


def check_loaded(folder):
    """Save the ops that TensorFlow's own gradients leave in a model."""
    for name, shape in (("MaxPool", [4, 6, 3]), ("MaxPool3D", [2, 4, 6, 3])):
        window = [1, *[2] * (len(shape) - 1), 1]

        def slope(x, name=name, window=window):
            y = getattr(tfcy.raw_ops, name)(x, window, window, "VALID")
            return {"y": getattr(tfcy.raw_ops, f"{name}Grad")(x, y, y, window, window, "VALID")}

        function = tfcy.function(slope, [tfcy.TensorSpec([None, *shape])])
        tfcy.save(function, path := f"{folder}/{name}")
        images = np.random.default_rng(0).random((2, *shape), np.float32)
        for options in ({}, {"backend": "tensorflow"}, {"freeze": True}):
            model = tfcy.load(path, **options)
            assert_same(model(images)["y"], function(images)["y"].numpy())
            assert_same(model(images[:0])["y"], images[:0])


@pytest.mark.slow
def test_gradients_in_a_loaded_model(tmp_path):
    code = f"from {__name__} import check_loaded; check_loaded(sys.argv[1])"
    run_python(code, tmp_path, env={"TF_ENABLE_ONEDNN_OPTS": "1"})


@pytest.mark.slow
@pytest.mark.parametrize("onednn", ["0", "1"])
def test_gradients_of_empty_images(onednn):
    run_python(
        f"from {__name__} import check_all; check_all()", env={"TF_ENABLE_ONEDNN_OPTS": onednn}
    )
