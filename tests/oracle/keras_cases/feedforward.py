"""Dense, convolutional, pooling, reshaping, merging and normalizing layers, and activations."""

import importlib

import numpy as np

from tests.oracle.keras_cases import case

FIRST = {"data_format": "channels_first"}
ACTIVATIONS = (
    "elu exponential gelu hard_sigmoid leaky_relu linear log_softmax mish relu relu6 selu sigmoid"
    " silu softmax softplus softsign swish tanh"
)
NEW_ACTIVATIONS = (
    " celu glu hard_shrink hard_silu hard_swish hard_tanh log_sigmoid soft_shrink sparse_plus"
    " sparse_sigmoid sparsemax squareplus tanh_shrink"
)


def is_new(keras):
    return keras.__name__ == "keras"


def side_by_side(keras, *groups):
    """Return a model that applies each group's layers to an input of the group's shape."""
    inputs = [keras.Input(shape) for shape, _ in groups]
    outputs = [layer(x) for x, (_, layers) in zip(inputs, groups, strict=True) for layer in layers]
    return keras.Model(inputs, outputs)


@case()
def activations(keras):
    k, names = keras.layers, ACTIVATIONS + NEW_ACTIVATIONS * is_new(keras)
    learned = k.PReLU()
    learned(np.zeros((1, 3, 3), "float32"))  # Keras 3 would save it before it has weights.
    layers = [
        *(k.Activation(name, name=f"named_{name}") for name in names.split()),
        k.ReLU(),
        k.ReLU(6),
        k.ReLU(1.5, 0.25),
        k.ReLU(None, 0.25),
        k.ReLU(3, 0.25, 1),
        k.LeakyReLU(),
        k.LeakyReLU(1.5),
        k.ELU(),
        k.ELU(0.5),
        k.PReLU(),
        k.PReLU(shared_axes=[1]),
        k.Softmax(),
        k.Softmax(1),
        k.Softmax([1, 2]),
        k.Dense(3, k.LeakyReLU(0.1)),
        k.Dense(3, learned),
        *([] if is_new(keras) else [k.ThresholdedReLU(0.5)]),
    ]
    x = keras.Input((3, 4), name="x")
    values = np.random.default_rng(0).normal(0, 3, (8, 3, 4)).astype("float32")
    return keras.Model(x, [layer(x) for layer in layers]), [{"x": values}]


@case()
def products(keras):
    k = keras.layers
    dense = [k.Dense(3, "relu"), k.Dense(2, use_bias=False)]
    einsums = [
        k.EinsumDense("abc,cd->abd", (None, 5), "tanh", "d"),
        k.EinsumDense("abc,cde->abde", (3, 2, 5), bias_axes="bd"),
        k.EinsumDense("abc,bcd->ad", 2),
        k.EinsumDense("...c,dc->...d", 5, bias_axes="d"),
        k.EinsumDense("ab...,bd->ad...", 5, bias_axes="d"),
    ]
    if is_new(keras):
        dense += [k.TernaryDense(3), k.TernaryDense(3, threshold=0.3)]
    else:
        dense.append(k.experimental.RandomFourierFeatures(3, scale=2.0))
    return side_by_side(keras, ((4,), dense), ((3, 4), einsums), ((None, 2, 4), [k.Dense(3)]))


@case(libraries=["keras"], formats=["keras"])
def adapted_and_reversible(keras):
    k = keras.layers
    words = keras.Input((4,), dtype="int32", name="words")
    x = k.Embedding(5, 4, lora_rank=2)(words)
    outputs = [
        k.Dense(3, lora_rank=2, lora_alpha=3)(x),
        k.Conv1D(3, 2, lora_rank=2)(x),
        k.EinsumDense("abc,cd->abd", (4, 2), lora_rank=2)(x),
    ]
    for options in ({}, {"tie_weights": False, "logit_soft_cap": 0.01}):
        layer = k.ReversibleEmbedding(5, 4, **options)
        outputs.append(layer(layer(words), reverse=True))
    return keras.Model(words, outputs), [{"words": np.int32([[0, 4, -1, -5]])}]


@case(libraries=["keras"], formats=["keras"], random_weights=False, refused="'narrow'.*int8")
def quantized(keras):
    model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(3, name="narrow")])
    model.quantize("int8")
    return model


@case(refused="'odd'.*activation")
def custom_activation(keras):
    def cube(x):
        return x * x * x

    return keras.Sequential([keras.Input((4,)), keras.layers.Dense(3, cube, name="odd")])


@case()
def convolutions(keras):
    k = keras.layers
    lines = [
        k.Conv1D(3, 3, 2, "same", activation="relu"),
        k.Conv1D(3, 3, padding="causal", dilation_rate=2),
        k.Conv1DTranspose(3, 3, 2, "same"),
        k.Conv1DTranspose(3, 2, 3, output_padding=1),
        k.DepthwiseConv1D(3, 2, depth_multiplier=2),
        k.SeparableConv1D(3, 2, padding="same", dilation_rate=2),
    ]
    images = [
        k.Conv2D(3, (3, 2), (2, 1), use_bias=False),
        k.Conv2D(3, 2, padding="same", dilation_rate=(3, 2)),
        k.Conv2D(3, 3, padding="same", dilation_rate=(2, 4)),
        k.Conv2D(3, 3, dilation_rate=2),
        k.Conv2D(6, 3, groups=2),
        k.Conv2DTranspose(3, (3, 4), 2),
        k.Conv2DTranspose(3, (3, 4), (2, 3), "same", output_padding=1),
        k.DepthwiseConv2D(3, 2, "same"),
        k.DepthwiseConv2D(2, padding="same", depth_multiplier=2, dilation_rate=3),
        k.SeparableConv2D(3, 3, 2, depth_multiplier=2, activation="tanh"),
    ]
    volumes = [
        k.Conv3D(3, 2, (2, 1, 2), "same"),
        k.Conv3D(3, 2, dilation_rate=(2, 1, 3)),
        k.Conv3D(4, (4, 2, 2), 2, "same", groups=2),
        k.Conv3DTranspose(2, (3, 2, 1), 2, "same"),
    ]
    if is_new(keras):
        images.append(k.DepthwiseConv2D(3, 2, "same", dilation_rate=2))
    else:
        lines.append(k.SeparableConv1D(3, 3, padding="causal"))
        images.append(k.Conv2DTranspose(3, 2, padding="same", dilation_rate=3))
        images.append(k.Conv2DTranspose(3, 3, dilation_rate=2))
        volumes.append(k.Conv2D(3, 2))
    shapes = (None, 4), (None, 6, 4), (None, 3, 4, 4)
    return side_by_side(keras, *zip(shapes, (lines, images, volumes), strict=True))


@case()
def pools(keras):
    groups = []
    for rank, shape in enumerate([(None, 3), (None, 5, 3), (None, 5, 4, 3)], 1):
        layers = []
        for kind in ("Max", "Average"):
            local = getattr(keras.layers, f"{kind}Pooling{rank}D")
            whole = getattr(keras.layers, f"Global{kind}Pooling{rank}D")
            layers += [local(2), local(3, 2, "same"), whole(), whole(keepdims=True, **FIRST)]
        groups.append((shape, layers))
    return side_by_side(keras, *groups)


@case(libraries=["keras"])
def adaptive_pools(keras):
    k = keras.layers
    return side_by_side(
        keras,
        ((7, 3), [k.AdaptiveMaxPooling1D(3), k.AdaptiveAveragePooling1D(5)]),
        ((6, 5, 7), [k.AdaptiveAveragePooling2D((3, 7)), k.AdaptiveMaxPooling2D((2, 4), **FIRST)]),
        ((4, 5, 7, 2), [k.AdaptiveAveragePooling3D((1, 3, 4))]),
    )


@case(libraries=["keras"], formats=["keras"])
def channels_first(keras):
    k = keras.layers
    lines = [k.Conv1D(2, 2, padding="causal", **FIRST), k.ZeroPadding1D((1, 2), **FIRST)]
    images = [
        k.Conv2D(2, 3, activation="softmax", **FIRST),
        k.DepthwiseConv2D(2, **FIRST),
        k.SeparableConv2D(2, 2, **FIRST),
        k.MaxPooling2D(2, **FIRST),
        k.AveragePooling2D(3, 2, "same", **FIRST),
    ]
    return side_by_side(keras, ((3, 5), lines), ((3, 6, 5), images))


@case(libraries=["tf_keras"])
def locally_connected(keras):
    k, lines, images = keras.layers, [], []
    for number, padding in [(1, "valid"), (2, "valid"), (2, "same"), (3, "valid"), (3, "same")]:
        for form in ("channels_last", "channels_first"):
            lines.append(k.LocallyConnected1D(2, 2, 2, padding, form, implementation=number))
            images.append(
                k.LocallyConnected2D(2, (3, 2), (1, 2), padding, form, implementation=number)
            )
    return side_by_side(keras, ((5, 4), lines), ((3, 4, 5), images))


@case()
def reshaping(keras):
    k = keras.layers
    methods = ["nearest", "bilinear", "bicubic", "lanczos3", "lanczos5"]
    methods += [] if is_new(keras) else ["area", "gaussian", "mitchellcubic"]
    lines = [k.Cropping1D((1, 0)), k.ZeroPadding1D((2, 1)), k.UpSampling1D(3), k.Reshape((-1, 2))]
    images = [
        k.Permute((3, 1, 2)),
        k.Flatten(),
        k.Flatten(**FIRST),
        k.Cropping2D(((0, 2), (1, 1))),
        k.Cropping2D(1, **FIRST),
        k.ZeroPadding2D((1, 2)),
        k.ZeroPadding2D(((0, 1), (2, 0)), **FIRST),
        k.UpSampling2D((1, 2), **FIRST),
        *(k.UpSampling2D((2, 3), interpolation=method) for method in methods),
    ]
    volumes = [
        k.Cropping3D(((1, 0), (0, 1), (1, 1))),
        k.ZeroPadding3D((1, 0, 2), **FIRST),
        k.UpSampling3D((2, 1, 3)),
        lambda x: k.Dense(2)(k.Reshape((6, -1))(x)),
    ]
    shapes = (3,), (None, 4), (None, 4, 3), (2, 3, 4, 2)
    groups = [k.RepeatVector(2), k.Reshape((1, 3))], lines, images, volumes
    return side_by_side(keras, *zip(shapes, groups, strict=True))


@case()
def merging(keras):
    k = keras.layers
    shapes = (3, 4), (3, 4), (1, 4), (4,), (2, 4, 3)
    a, b, row, vector, block = inputs = [keras.Input(shape) for shape in shapes]
    outputs = [
        *(
            kind()([a, row, vector])
            for kind in (k.Add, k.Multiply, k.Average, k.Maximum, k.Minimum)
        ),
        k.Subtract()([vector, b]),
        k.Concatenate()([a, b, a]),
        k.Concatenate(1)([a, row]),
        k.Dot(1)([a, b]),
        k.Dot(-1, normalize=True)([a, row]),
        k.Dot(1)([vector, vector]),
        k.Dot((1, 2))([vector, a]),
        k.Dot((2, 1))([a, vector]),
        k.Dot((2, 3))([block, k.Permute((1, 3, 2))(block)]),
    ]
    return keras.Model(inputs, outputs)


@case()
def masks(keras):
    """The mean of the valid steps shows each layer's mask."""
    k = keras.layers
    first, second = keras.Input((4,), name="first"), keras.Input((4,), name="second", dtype="int64")
    a, b = (k.Embedding(5, 4, "normal", mask_zero=True)(words) for words in (first, second))
    plain = k.Embedding(5, 4)(first)
    results = [
        *(
            kind()(pair)
            for kind in (k.Add, k.Multiply, k.Maximum, k.Concatenate)
            for pair in ([a, b], [plain, b])
        ),
        k.Concatenate(1)([a, b]),
        k.Minimum()([a, b, a]),
        k.Dense(2)(k.LayerNormalization()(k.BatchNormalization()(k.Dropout(0.5)(k.ReLU()(a))))),
        k.Permute((1, 2))(a),
        k.Identity()(a),
    ]
    allowed = keras.Input((4, 4), name="allowed", dtype="bool")
    outputs = [k.GlobalAveragePooling1D()(x) for x in results]
    outputs += [results[2], results[4], k.Softmax()(plain, mask=allowed)]
    if not is_new(keras):
        outputs.append(k.GroupNormalization(2)(plain, mask=allowed))
    inputs = {
        "first": np.float32([[1, 2, 0, 0], [3, 0, 4, 1]]),
        "second": np.int64([[2, 0, 3, 0], [1, 1, 4, 0]]),
        "allowed": np.arange(32).reshape(2, 4, 4) % 7 > 3,
    }
    return keras.Model([first, second, allowed], outputs), [inputs]


@case()
def normalizations(keras):
    k = keras.layers
    layers = [
        k.BatchNormalization(),
        k.BatchNormalization(1, epsilon=0.1, scale=False),
        k.BatchNormalization(center=False, trainable=False),
        k.BatchNormalization(renorm=True),
        k.LayerNormalization(),
        k.LayerNormalization([1, 3], center=False),
        k.LayerNormalization(2, scale=False, epsilon=0.1),
        k.GroupNormalization(2),
        k.GroupNormalization(-1, center=False),
        k.GroupNormalization(2, axis=1, scale=False),
        k.UnitNormalization(),
        k.UnitNormalization([1, 2]),
        k.SpectralNormalization(k.Conv2D(2, 2)),
    ]
    if is_new(keras):
        layers += [
            k.LayerNormalization(rms_scaling=True),
            k.RMSNormalization(),
            k.RMSNormalization([2, 3], 0.1),
        ]
    else:
        layers += [
            k.BatchNormalization([1, 3]),
            k.BatchNormalization(virtual_batch_size=1),
            k.experimental.SyncBatchNormalization(),
        ]
    return side_by_side(keras, ((4, 3, 6), layers), ((None, 4), [k.GroupNormalization(2)]))


@case()
def for_training_and_applications(keras):
    k = keras.layers
    convnext, inception = (
        importlib.import_module(f"{keras.__name__}.src.applications.{name}")
        for name in ("convnext", "inception_resnet_v2")
    )
    layers = [
        k.Dropout(0.5, (None, 1, 1, 3), seed=1),
        k.SpatialDropout2D(0.5),
        k.AlphaDropout(0.5),
        k.GaussianDropout(0.5),
        k.GaussianNoise(0.5),
        k.ActivityRegularization(0.1, 0.1),
        k.Identity() if is_new(keras) else k.Layer(),
        convnext.LayerScale(0.1, 3),
        convnext.StochasticDepth(0.5),
        lambda x: inception.CustomScaleLayer(0.2)([x, k.ReLU()(x)]),
    ]
    return side_by_side(keras, ((2, 2, 3), layers))


def with_policy(keras, policy):
    k, own = keras.layers, {"dtype": policy}
    words = keras.Input((4, 4), dtype="int32")
    x = k.Conv2D(4, 2, padding="same", activation="gelu", **own)(k.Embedding(5, 3, **own)(words))
    x = k.Add(**own)([k.BatchNormalization(**own)(x), k.LayerNormalization(**own)(x)])
    x = k.GroupNormalization(2, **own)(k.MaxPooling2D(2, **own)(k.LeakyReLU(**own)(x)))
    x = k.Dense(3, **own)(k.GlobalAveragePooling2D(**own)(x))
    return keras.Model(words, [k.Softmax(dtype="float64" if policy == "float64" else "float32")(x)])


@case(tolerance=1e-2)
def mixed_float16(keras):
    return with_policy(keras, "mixed_float16")


@case(tolerance=5e-2, formats=["keras"])
def mixed_bfloat16(keras):
    return with_policy(keras, "mixed_bfloat16")


@case(tolerance=1e-7)
def float64(keras):
    return with_policy(keras, "float64")
