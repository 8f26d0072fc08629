"""The operations on tensors that Keras records as layers."""

import importlib

import numpy as np

from tests.oracle.keras_cases import case

KERAS_3, TF_KERAS = {"libraries": ("keras",)}, {"libraries": ("tf_keras",)}
KERNEL = np.linspace(-1, 1, 24, dtype="float32").reshape(2, 2, 3, 2)


def _inputs(keras):
    shapes = {"x": (4, 6), "free": (None, 6), "image": (6, 8, 3), "ids": (4,)}
    return [
        keras.Input(shape, name=name, dtype="int32" if name == "ids" else "float32")
        for name, shape in shapes.items()
    ]


def _model(keras, inputs, outputs):
    """Give each output a name, and call the model with two batch sizes and lengths."""
    named = {}
    for key, value in outputs.items():
        items = enumerate(value) if isinstance(value, list | tuple) else [("", value)]
        named.update({f"{key}{i}": item for i, item in items})
    random = np.random.default_rng(0)
    calls = [
        {
            "x": random.normal(size=(batch, 4, 6)).astype("float32"),
            "free": random.normal(size=(batch, length, 6)).astype("float32"),
            "image": random.random((batch, 6, 8, 3), "float32"),
            "ids": random.integers(0, 4, (batch, 4), "int32"),
        }
        for batch, length in ((2, 5), (3, 3))
    ]
    return keras.Model(inputs, named), calls


def _operators(x, ids):
    return {
        "arithmetic": [x + 1, 2 - x, 3.0 * x, x / 2, 2 / (abs(x) + 1), -x, x**2, x // 0.3, x % 0.7],
        "arrays": [x * np.arange(6, dtype="float32"), x @ np.ones((6, 2), "float32")],
        "integers": [ids + 1, ids // 2, ids % 3, ids / 2],
        "logic": [(x > 0) & (x <= 1), (x < 0) | (x >= 1), ~(x > 0), (x > 0) ^ (x > 1)],
        "slices": [x[:, 0], x[:, 1:3, ::-2], x[:, None, -1], x[:, :, 2:100]],
    }


@case(**KERAS_3)
def keras_ops(keras):
    ops, dense = keras.ops, keras.layers.Dense
    inputs = x, free, image, ids = _inputs(keras)
    small = ops.tanh(x) * 0.9
    unary = """absolute arccos arcsin arcsinh arctan arctanh ceil cos cosh erf erfinv exp exp2 expm1
        floor isfinite isnan log1p negative round sign sin sinh square tan trunc stop_gradient celu
        elu gelu glu hard_shrink hard_sigmoid hard_silu hard_tanh leaky_relu log_sigmoid log_softmax
        relu relu6 selu sigmoid silu soft_shrink softmax softplus softsign sparse_plus sparsemax
        squareplus tanh_shrink normalize sort argsort diff tril triu zeros_like ones_like
        rms_normalization"""
    reductions = "sum mean max min amax amin prod var std logsumexp argmax argmin norm"
    positive = "log log2 log10 sqrt rsqrt reciprocal"
    outputs = {
        **_operators(x, ids),
        **{name: getattr(ops, name)(small) for name in unary.split()},
        **{name: getattr(ops, name)(image + 0.5) for name in positive.split()},
        **{name: getattr(ops, name)(free, axis=1) for name in reductions.split()},
        "promotions": [ids * 0.5, ids + x[:, :, 0], ops.where(ids, ids, 0.5), ops.mean(ids, 1)],
        "bools": [
            ops.sum(x > 0, -1),
            ops.any(ids, 1),
            ops.all(x > -1, (1, 2)),
            ops.equal(ids, 2),
            ops.not_equal(ids, 0),
        ],
        "kept": [ops.mean(x, (1, 2), True), ops.argmax(x, -1, True), ops.count_nonzero(ids, 1)],
        "activations": [
            keras.activations.relu(x, 0.1, 1.0, 0.2),
            keras.activations.gelu(x),
            ops.leaky_relu(x, 0.1),
            ops.softmax(x, (1, 2)),
            ops.softmax(free, 1),
        ],
        "binary": [ops.maximum(x, 0), ops.arctan2(x, small + 1), ops.divide_no_nan(x, ops.relu(x))],
        "limits": [ops.clip(x, -1, 0.5), ops.round(x, 1), ops.nan_to_num(ops.log(x))],
        "casts": [ops.cast(x * 3, "int32"), ops.saturate_cast(x * 200, "uint8")],
        "running": [ops.cumsum(free, 1), ops.cumprod(x, -1), *ops.top_k(x, 2)],
        "moments": [*ops.moments(x, [1]), ops.normalize(x, order=1), ops.norm(x, 3, -1)],
        "products": [
            ops.matmul(x, ops.transpose(free, (0, 2, 1))),
            ops.einsum("bij,bkj,bkl->bil", x, free, free),
            ops.dot(x, np.arange(6, dtype="float32")),
            ops.tensordot(x, np.ones((4, 6, 2), "float32")),
        ],
        "widths": [
            dense(2)(y)
            for y in (
                x[..., 1:4],
                ops.reshape(x, (-1, 8, 3)),
                ops.concatenate([free, free], -1),
                ops.stack([x, x], -1),
                ops.tile(x, (1, 2)),
                ops.repeat(x, 2, -1),
                ops.pad(x, ((0, 0), (1, 0), (2, 1)), constant_values=3),
                ops.one_hot(ids, 5),
                ops.swapaxes(x, 1, 2),
                *ops.split(x, [1, 4], -1),
            )
        ],
        "moves": [
            *ops.split(x, 2, 1),
            *ops.unstack(x, axis=1),
            ops.squeeze(ops.expand_dims(x, (1, -1)), 1),
            ops.moveaxis(image, -1, 1),
            ops.flip(free, 1),
            ops.roll(x, 2, -1),
            ops.repeat(x, [1, 0, 2, 1], 1),
            ops.repeat(free, 2, 1),
            ops.pad(free, ((0, 0), (1, 2), (0, 0)), "reflect"),
            ops.take(x, [0, -1], 1),
            ops.take_along_axis(x, ids[:, :, None] - 1, 2),
            ops.multi_hot(ids, 5),
            ops.full_like(free, 2.5),
            ops.append(x, x, 1),
            ops.hstack([x, x]),
        ],
        "images": [
            ops.image.resize(image, (4, 5)),
            ops.image.resize(image, (9, 4), "lanczos3", True, crop_to_aspect_ratio=True),
            ops.image.rgb_to_grayscale(image),
            ops.image.hsv_to_rgb(ops.image.rgb_to_hsv(image)),
            ops.image.pad_images(image, 1, 2, target_height=9, target_width=12),
            ops.image.crop_images(image, 1, 2, target_height=3, target_width=4),
            ops.image.extract_patches(image, (2, 3), padding="same"),
            ops.depth_to_space(ops.space_to_depth(image, 2) + np.arange(12.0, dtype="float32"), 2),
            ops.max_pool(image, 2),
            ops.average_pool(free, 2, 1, "same"),
            ops.conv(image, KERNEL, 2, "same"),
            ops.depthwise_conv(image, KERNEL, dilation_rate=2),
        ],
    }
    return _model(keras, inputs, outputs)


@case(**TF_KERAS)
def tensorflow_functions(keras):
    tf, dense = importlib.import_module("tensorflow"), keras.layers.Dense
    inputs = x, free, image, ids = _inputs(keras)
    shape, small = tf.shape(free), tf.tanh(x) * 0.9
    batch, length, width = tf.unstack(shape)
    unary = """acos asin atanh ceil cos erf exp expm1 floor is_nan log1p log_sigmoid round sigmoid
        sign sin softplus square softmax log_softmax l2_normalize cumsum"""
    reductions = "sum mean max min prod std variance logsumexp"
    outputs = {
        **_operators(x, ids),
        **{name: getattr(tf.math, name)(small) for name in unary.split()},
        **{name: getattr(tf.nn, name)(x) for name in ("relu", "relu6", "gelu", "silu", "selu")},
        **{name: getattr(tf.math, f"reduce_{name}")(free, 1) for name in reductions.split()},
        "choices": [tf.where(x > 0, x, 0), tf.clip_by_value(x, 0, 1), tf.maximum(0.0, x)],
        "orders": [
            tf.argmax(x, -1),
            tf.sort(x),
            tf.argsort(x, 1, "DESCENDING"),
            *tf.math.top_k(x, 2),
        ],
        "sums": [tf.add_n([x, small]), tf.norm(x, axis=-1), *tf.nn.moments(x, [1], keepdims=True)],
        "backend": [
            keras.backend.batch_dot(x, free, axes=2),
            keras.backend.sqrt(x),
            keras.backend.repeat_elements(x, 2, 1),
            keras.activations.hard_sigmoid(x),
            keras.activations.relu(x, 0.1, 1.0, 0.2),
        ],
        "products": [
            tf.matmul(x, free, transpose_b=True),
            tf.tensordot(x, np.ones((6, 2), "float32"), 1),
            tf.linalg.matvec(free, x[:, 0]),
            tf.nn.bias_add(x, np.arange(6, dtype="float32")),
        ],
        "widths": [
            dense(2)(y)
            for y in (
                tf.reshape(free, [batch, length * 2, width // 2]),
                tf.reshape(free, tf.concat([shape[:2], [2, 3]], 0)),
                tf.reshape(x, [-1, tf.reduce_prod(tf.shape(x)[1:])]),
                tf.zeros([batch, 3]),
                tf.tile(free, [1, 1, 2]),
                tf.pad(free, [[0, 0], [1, 0], [2, 1]], constant_values=3),
                tf.gather(x, [1, 0], axis=2),
                tf.one_hot(ids, 5),
                tf.slice(free, [0, 1, 2], [-1, 2, -1]),
                tf.transpose(x, [0, 2, 1]),
                tf.ensure_shape(free, [None, None, 6]),
                *tf.split(free, [2, -1], -1),
            )
        ],
        "moves": [
            free[:, : length - 1],
            free[:, length - 2],
            tf.stack([x, x], 1),
            tf.squeeze(tf.expand_dims(x, 1), 1),
            tf.gather(x, ids, batch_dims=1),
            tf.reverse(free, [1]),
            tf.repeat(x, 2, 1),
            tf.ones_like(free) * tf.cast(tf.range(length), "float32")[:, None],
            tf.fill([batch, length], 2.0),
            tf.sequence_mask(ids, 5),
            tf.linalg.band_part(x, -1, 0),
        ],
        "images": [
            tf.image.resize(image, [4, 5], "bicubic"),
            tf.image.resize(image, tf.shape(image)[1:3] * 2, "nearest"),
            tf.compat.v1.image.resize_bilinear(image, [9, 4], align_corners=True),
            tf.image.rgb_to_grayscale(image),
            tf.image.flip_left_right(image),
            tf.image.per_image_standardization(image),
            tf.image.extract_patches(image, [1, 2, 2, 1], [1, 2, 2, 1], [1] * 4, "VALID"),
            tf.nn.depth_to_space(tf.nn.space_to_depth(image, 2), 2),
            tf.nn.conv2d(image, KERNEL, 2, "SAME"),
            tf.nn.max_pool2d(image, 2, 2, "VALID"),
            tf.nn.avg_pool(image, [1, 3, 3, 1], 1, "SAME"),
            tf.nn.local_response_normalization(image, 1),
        ],
    }
    return _model(keras, inputs, outputs)


def _as_op_layers(keras, function, inputs):
    """Make a layer of each op that a function writes, as TensorFlow did up to 2.3."""
    tf = importlib.import_module("tensorflow")
    op_layer = importlib.import_module("tf_keras.src.engine.base_layer").TensorFlowOpLayer
    specs = [tf.TensorSpec(x.shape, x.dtype) for x in inputs]
    graph = tf.function(lambda *given: function(tf, *given), autograph=False)
    graph = graph.get_concrete_function(*specs).graph
    made = {x.name: given for x, given in zip(graph.inputs, inputs, strict=True)}
    for op in graph.get_operations():
        if given := [made[x.name] for x in op.inputs if x.name in made]:
            constants = {
                i: tf.get_static_value(x) for i, x in enumerate(op.inputs) if x.name not in made
            }
            results = op_layer(
                op.node_def.SerializeToString(), op.name.replace("/", "_"), constants
            )(given)
            made.update(zip((x.name for x in op.outputs), tf.nest.flatten(results), strict=True))
    return [made[x.name] for x in graph.outputs]


@case(**TF_KERAS, formats=("h5",))
def tensorflow_nodes(keras):
    def compute(tf, x, free, image, ids):
        shape = tf.shape(free)
        return [
            tf.reshape(free, [shape[0], shape[1] * 2, 3]),
            tf.pad(free, [[0, 0], [1, 0], [2, 1]], "REFLECT"),
            *tf.split(x, [2, -1], -1),
            tf.nn.leaky_relu(2 - x * 0.5, 0.1) + np.arange(6, dtype="float32"),
            tf.where(x > 0, tf.sqrt(abs(x)), 0.0),
            tf.reduce_mean(free, 1, keepdims=True),
            tf.concat([x, free], 1)[:, 1:, None, ::2],
            tf.nn.softmax(tf.matmul(x, free, transpose_b=True)),
            tf.squeeze(tf.stack(tf.split(x, 4, 1), -1), [1]),
            tf.cast(tf.argmax(x, 1), "float32"),
            tf.transpose(tf.one_hot(ids, 5), [0, 2, 1]),
            tf.gather(tf.tile(x, [1, 2, 1]), [5, 0], axis=1),
            tf.nn.depth_to_space(tf.nn.space_to_depth(image, 2), 2),
            tf.nn.max_pool2d(tf.nn.conv2d(image, KERNEL, 1, "SAME"), 2, 2, "VALID"),
            tf.image.resize(image, [4, 5]),
        ]

    inputs = _inputs(keras)
    results = _as_op_layers(keras, compute, inputs)
    widths = [keras.layers.Dense(2)(y) for y in results[1:4]]
    return _model(keras, inputs, {"y": results, "widths": widths})


@case(**TF_KERAS, formats=("h5",), refused="its op 'RandomShuffle'")
def a_node_with_an_effect(keras):
    x = keras.Input((3,), name="x")
    return keras.Model(x, _as_op_layers(keras, lambda tf, y: tf.random.shuffle(y), [x]))


@case(**TF_KERAS, formats=("h5",))
def slices_with_an_ellipsis(keras):
    x = keras.Input((4, 6), name="x")
    return keras.Model(x, {"a": keras.layers.Dense(2)(x[..., :3]), "b": x[..., 0, None]})


@case(**TF_KERAS, formats=("h5",), refused="its function 'linalg.eigvalsh'")
def an_unknown_function(keras):
    x = keras.Input((3, 3), name="x")
    return keras.Model(x, importlib.import_module("tensorflow").linalg.eigvalsh(x))
