"""The ways in which layers make up a model, and the formats in which it is stored."""

from tests.oracle.keras_cases import case

EVERY_FORMAT = ("keras", "h5", "json+weights.h5")


@case(formats=EVERY_FORMAT)
def sequential(keras):
    layers = [keras.layers.Dense(4, "tanh") for _ in range(12)]
    return keras.Sequential([keras.Input((4,), name="x"), *layers, keras.layers.Dense(2, name="y")])


@case(formats=EVERY_FORMAT)
def shared_and_nested(keras):
    dense = keras.layers.Dense
    a, b, inner = (keras.Input((4,), name=name) for name in ("a", "b", "inner"))
    shared = dense(4, "tanh", name="shared")
    block = keras.Model(inner, [dense(4)(inner), dense(4)(shared(inner))], name="block")
    stack = keras.Sequential([keras.Input((4,)), dense(4), dense(4)], name="stack")
    first, second = block(shared(a))
    again = block(stack(shared(second)))
    return keras.Model([b, a], [*again, stack(b), dense(4)(first)])
