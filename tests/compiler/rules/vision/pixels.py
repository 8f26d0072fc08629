"""What the tests of the rules for images share."""

import numpy as np

from tests.compiler.rules.agreement import Agreement
from tests.support import const, op


def whole(numbers, *shape, dtype="f4"):
    """Return small integers, whose sums are exact in any order."""
    return numbers.integers(0 if dtype[0] == "u" else -3, 4, shape).astype(dtype)


def beside(x, value, dtype=np.int32):
    """Return a constant in the graph of `x`."""
    return const(x.graph, np.asarray(value, dtype), dtype)


def in_float64(layer):
    """Return an oracle that keeps oneDNN out, which has its own errors and empty shapes."""
    return lambda x, *others: op(
        "Cast", layer(op("Cast", x, DstT=np.float64), *others), DstT=np.float32
    )


def first(rank):
    """Return the order of axes that puts the channels first."""
    return [0, rank - 1, *range(1, rank - 1)]


def to_first(x):
    return op("Transpose", x, beside(x, first(len(x.shape))))


def to_last(x):
    return op("Transpose", x, beside(x, np.argsort(first(len(x.shape)))))


def for_channels_first(attrs, rank):
    """Return the attributes of an op on images, for when those have their channels first."""
    changed = {"data_format": "NCHW" if rank == 4 else "NCDHW"}
    for name in {"ksize", "strides", "dilations", "explicit_paddings"} & set(attrs):
        if attrs[name]:
            changed[name] = np.reshape(attrs[name], (rank, -1))[first(rank)].ravel().tolist()
    return attrs | changed


def on_images(function, x, free=(0,), oracle=None, **tolerances):
    """Check a function on `x`, of whose axes those in `free` have no fixed size."""
    shape = [None if axis in free else size for axis, size in enumerate(x.shape)]
    graph = Agreement(function, (x.dtype, shape), oracle=oracle, **tolerances)
    results = graph.on(x)
    assert not isinstance(results, Exception), results
    return graph


def in_either_order(numbers, layer, attrs, x, oracle=None, **tolerances):
    """Check `layer(x, attrs)` with the channels last or first, and with a free side or none."""
    oracle = oracle or (lambda x: layer(x, attrs))
    side = int(numbers.integers(0, x.ndim - 1))
    if numbers.random() < 0.5:
        return on_images(lambda x: layer(x, attrs), x, (0, side), oracle, **tolerances)
    return on_images(
        lambda y: layer(y, for_channels_first(attrs, x.ndim)),
        x.transpose(first(x.ndim)),
        (0, side and side + 1),
        lambda y: to_first(oracle(to_last(y))),
        **tolerances,
    )
