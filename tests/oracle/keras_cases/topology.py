"""The ways in which layers make up a model, and the formats in which it is stored."""

import numpy as np

from tests.oracle.keras_cases import case

EVERY_FORMAT = ("keras", "h5", "json+weights.h5")


def _stack(keras, *more, name=None):
    """Return a model whose weights all have two shapes, so that only results show a mix-up."""
    layers = keras.layers
    own = [layers.Dense(4), layers.BatchNormalization(), *more, layers.Dense(4, "tanh")]
    return keras.Sequential([keras.Input((4,)), *own, layers.BatchNormalization()], name=name)


@case(formats=EVERY_FORMAT)
def sequential(keras):
    layers = [keras.layers.Dense(4, "tanh") for _ in range(12)]
    return keras.Sequential([keras.Input((4,), name="x"), *layers, keras.layers.Dense(2, name="y")])


@case(libraries=["keras"], formats=["folder", "sharded", "json+weights.json"])
def stored_by_keras_3(keras):
    return _stack(keras, _stack(keras))


@case(libraries=["tf_keras"], formats=["json+h5"])
def stored_by_keras_2(keras):
    return _stack(keras, _stack(keras))


@case(formats=EVERY_FORMAT)
def nested_and_called_twice(keras):
    dense = keras.layers.Dense
    a, b, inner = (keras.Input((4,), name=name) for name in ("a", "b", "inner"))
    shared, stack = dense(4, "tanh", name="shared"), _stack(keras, name="stack")
    block = keras.Model(inner, [dense(4)(inner), dense(4)(inner)], name="block")
    block(a), stack(a), shared(b)  # Calls outside the model must not disturb the numbering.
    first, second = block(shared(a))
    again = block(stack(shared(second)))
    return keras.Model([b, a], [*again, stack(b), dense(4)(first)])


@case(formats=EVERY_FORMAT)
def shared_between_models(keras):
    shared, x = keras.layers.Dense(4, "tanh"), keras.Input((4,))
    inner = _stack(keras, shared, _stack(keras, shared))
    return keras.Model(x, _stack(keras, shared)(keras.layers.Dense(4)(inner(x))))


@case(formats=EVERY_FORMAT)
def frozen(keras):
    x = keras.Input((4,))
    wholly, partly = _stack(keras), _stack(keras, _stack(keras), _stack(keras))
    wholly.trainable = partly.layers[0].trainable = partly.layers[2].trainable = False
    partly.layers[3].layers[1].trainable = False
    return keras.Model(x, partly(wholly(x)))


@case()
def frozen_with_other_names(keras):
    """Keras 2 names a weight once, so renaming the layers leaves only the order to go by."""
    model = frozen.build(keras)
    for i, layer in enumerate(model._flatten_layers(include_self=False)):
        if not hasattr(layer, "layers") and layer.weights:
            setattr(layer, "name" if keras.__name__ == "keras" else "_name", f"renamed_{i}")
    return model


@case()
def dicts(keras):
    def pair():
        return {"right": keras.Input((3,)), "left": keras.Input((2,))}

    inner, outer = pair(), pair()
    dense = keras.layers.Dense
    block = keras.Model(inner, {"z": dense(1)(inner["left"]), "a": dense(5)(inner["right"])})
    found = block(outer)
    return keras.Model(outer, {"second": found["z"], "first": dense(2)(found["a"])})


@case()
def masks_through_nested_models(keras):
    layers = keras.layers
    tokens, inner = keras.Input((None,), dtype="int32"), keras.Input((None, 3))
    embed = keras.Sequential(
        [keras.Input((None,), dtype="int32"), layers.Embedding(5, 3, mask_zero=True)]
    )
    block = keras.Model(inner, layers.GRU(3, return_sequences=True)(layers.Dense(3)(inner)))
    last = keras.Sequential([layers.Dropout(0.5), layers.LSTM(2)])
    return keras.Model(tokens, last(block(embed(tokens))))


@case()
def model_in_a_wrapper(keras):
    x = keras.Input((5, 4))
    return keras.Model(x, keras.layers.TimeDistributed(_stack(keras))(x))


@case(formats=EVERY_FORMAT)
def trained_without_an_input(keras):
    model = keras.Sequential([keras.layers.Dense(3), keras.layers.Dropout(0.5)])
    model.add(keras.layers.Dense(1))
    model.compile("adam", "mse", metrics=["mae"], run_eagerly=True)
    model.train_on_batch(np.ones((2, 4), np.float32), np.ones((2, 1), np.float32))
    name = model.inputs[0]._keras_history[0].name
    return model, [{name: np.arange(12, dtype=np.float32).reshape(3, 4)}]


@case(libraries=["tf_keras"])
def with_a_loss_of_its_own(keras):
    x = keras.Input((4,))
    model = keras.Model(x, keras.layers.Dense(4)(x))
    model.add_loss(keras.backend.sum(keras.layers.Dense(4)(x)))
    return model


@case(libraries=["keras"], formats=["keras"], tolerance=0.05)
def weights_in_bfloat16(keras):
    layers = [keras.layers.Dense(3, dtype="bfloat16"), keras.layers.Dense(2)]
    return keras.Sequential([keras.Input((4,)), *layers])


@case(refused="'squared'.*never runs.*export")
def with_a_lambda(keras):
    return _stack(keras, _stack(keras, keras.layers.Lambda(lambda x: x * x, name="squared")))


@case(formats=["keras"], refused="'doubled'.*custom layer.*export")
def custom_layer_with_a_known_name(keras):
    class Dense(keras.layers.Dense):
        def call(self, inputs):
            return super().call(inputs) * 2

    return _stack(keras, Dense(4, name="doubled"))


@case(formats=["keras"], refused="'mine'.*code is not in the file")
def subclass_of_model(keras):
    class Mine(keras.Model):
        def call(self, inputs):
            return inputs

    model = Mine(name="mine")
    model(np.ones((1, 2)))
    return model


@case(refused="'noisy'.*training=True")
def called_in_training(keras):
    x = keras.Input((4,))
    inner = keras.Sequential([keras.layers.Dropout(0.5, name="noisy")])
    return keras.Model(x, inner(x, training=True))
