"""Moves whose sizes may be -1, 0 or negative in a call, and gathers with their rarer attributes."""

import itertools

import numpy as np
import pytest

import tfcy
from tests.backends.support import built, compiled, plain_session
from tests.compiler.rules.agreement import Agreement
from tests.support import assert_same, floats
from tfcy import errors, ops
from tfcy import raw_ops as raw


def masked(x, mask):
    return ops.gather(x, raw.Where(input=mask)[:, 0])


def test_any_size_of_a_fed_shape_may_be_open():
    graph = Agreement(lambda x, shape: -ops.reshape(x, shape), ("f4", [None]), ("i4", [3]))
    for shape in itertools.product([-2, -1, 0, 1, 2, 6], repeat=3):
        graph.on(floats(12), shape)
    for shape in ([0, -1, 2], [-1, 2, 2], [0, 0, 5]):
        graph.on(floats(0), shape, in_kernels=False)


def test_fed_lengths_may_be_open():
    specs = ("f4", [None, 3]), ("i4", [2]), ("i4", [2])
    slices = Agreement(lambda x, at, n: raw.Slice(input=x, begin=at, size=n), *specs)
    pieces = Agreement(
        lambda x, _, n: raw.SplitV(value=x, size_splits=n, split_dim=0, num_split=2), *specs
    )
    for lengths in itertools.product([-2, -1, 0, 1, 3, 5], repeat=2):
        for start in ([0, 0], [1, 3], [5, 0]):
            slices.on(floats(4, 3), start, lengths)
        pieces.on(floats(4, 3), [0, 0], lengths)


MOVES = {
    "flatten": lambda x: ops.reshape(x, ops.stack([ops.shape(x)[0], -1])),
    "reshape": lambda x: ops.reshape(x, [-1, 2]),
    "reverse": lambda x: raw.ReverseV2(tensor=x, axis=[0, 2]),
    "roll": lambda x: raw.Roll(input=x, shift=1, axis=0),
    "slices": lambda x: [x[1:], x[:-1], x[::-2], x[-2:, 1], x[:5], x[2:1], x[..., None, 1:]],
    "first": lambda x: x[0],
    "last": lambda x: x[-1],
    "slice": lambda x: raw.Slice(input=x, begin=[1, 0, 1], size=[-1, 2, -1]),
    "split": lambda x: raw.Split(split_dim=0, value=x, num_split=2),
    "uneven": lambda x: raw.SplitV(value=x, size_splits=[1, -1], split_dim=0, num_split=2),
    "unpack": lambda x: raw.Unpack(value=x, num=2, axis=1),
    "tile": lambda x: raw.Tile(input=x, multiples=[2, 1, 2]),
    "pad": lambda x: raw.Pad(input=x, paddings=[[1, 2], [0, 0], [1, 0]]),
    "mirror": lambda x: raw.MirrorPad(input=x, paddings=[[1, 0], [0, 1], [0, 0]], mode="REFLECT"),
    "sides": lambda x: raw.MirrorPad(input=x, paddings=[[0, 0], [1, 1], [0, 2]], mode="SYMMETRIC"),
    "gather": lambda x: ops.gather(x, [1, 0]),
    "columns": lambda x: raw.GatherV2(params=x, indices=[2, 0], axis=2),
    "coordinates": lambda x: raw.GatherNd(params=x, indices=raw.Where(input=x > 0)),
    "whole": lambda x: raw.GatherNd(params=x, indices=[[0, 1]]),
    "one_hot": lambda x: raw.OneHot(
        indices=ops.cast(x, np.int32), depth=2, on_value=1, off_value=0
    ),
    "band": lambda x: raw.MatrixBandPart(input=ops.transpose(x), num_lower=0, num_upper=-1),
    "diagonal": lambda x: raw.MatrixDiagPart(input=ops.transpose(x)),
    "matrix": lambda x: raw.MatrixDiag(diagonal=x[:, 0, 0]),
    "broadcast": lambda x: raw.BroadcastTo(input=x[:, :1], shape=ops.shape(x)),
    "sequences": lambda x: raw.ReverseSequence(
        input=x, seq_lengths=raw.Fill(dims=ops.shape(x)[:1], value=2), seq_dim=2
    ),
}


@pytest.mark.parametrize("name", MOVES)
def test_moves_take_any_number_of_masked_rows(name):
    graph = Agreement(lambda x, m: MOVES[name](masked(x, m)), ("f4", [None, 2, 3]), ("?", [None]))
    for count in range(5):
        graph.on(floats(4, 2, 3), np.arange(4) < count)


def test_a_bands_widths_may_be_fed():
    graph = Agreement(
        lambda x, below, above: raw.MatrixBandPart(input=x, num_lower=below, num_upper=above),
        ("f4", [None, None]),
        *[("i8", [])] * 2,
    )
    for widths in itertools.product([-3, -1, 0, 1, 3, 5], repeat=2):
        graph.on(floats(3, 4), *widths)


def test_bad_coordinates_may_give_zeros():
    graph = Agreement(
        lambda x, at: raw.GatherNd(params=x, indices=at, bad_indices_policy="IGNORE"),
        ("f4", [None, 3, 2]),
        ("i8", [None, 2]),
    )
    graph.on(floats(2, 3, 2), [[1, 2], [0, 3], [-1, 0], [2**62, 1], [0, 0]])


def test_a_variable_is_gathered_by_batches():
    def model(indices):
        handle = raw.VarHandleOp(dtype=np.float32, shape=[2, 3, 4], shared_name="table")
        raw.AssignVariableOp(resource=handle, value=floats(2, 3, 4), name="assign")
        return raw.ResourceGather(resource=handle, indices=indices, dtype=np.float32, batch_dims=1)

    fetches, feeds = built(model, ("i4", [2, None]))
    graph = feeds[0].graph
    sessions = tfcy.Session(graph), plain_session(graph)
    for session in sessions:
        session.run(graph.get_operation_by_name("assign"))
    ours, theirs = (
        compiled(fetches, feeds, session=sessions[0]),
        sessions[1].make_callable(fetches, feeds),
    )
    for indices in ([[2, 0], [1, 1]], [[4], [-1]]):  # TensorFlow reads on into the next batch
        assert_same(ours(np.int32(indices)), theirs(np.int32(indices)))
    for call in (ours, theirs):
        with pytest.raises(errors.InvalidArgumentError):
            call(np.int32([[0], [3]]))


def test_narrow_indices_do_not_wrap():
    def model(x, small, signed):
        hot = raw.OneHot(indices=small, depth=300, on_value=1.0, off_value=0.0)
        return hot, raw.GatherV2(params=x, indices=signed, axis=0)

    graph = Agreement(model, ("f4", [None]), ("u1", [None]), ("i2", [None]))
    graph.on(floats(32767), [0, 3, 255], [0, 32766])
    graph.refuses(floats(32768), [0], [0])


EXTREMES = {
    "slice": lambda x, n: raw.StridedSlice(input=x, begin=n[:1], end=n[1:2], strides=n[2:]),
    "update": lambda x, n: raw.TensorStridedSliceUpdate(x, n[:1], n[1:2], n[2:], 1.0),
    "reshape": lambda x, n: ops.reshape(x, n),
    "roll": lambda x, n: raw.Roll(input=x, shift=n[0], axis=0),
    "split": lambda x, n: raw.SplitV(value=x, size_splits=n, split_dim=0, num_split=3),
}


@pytest.mark.parametrize("name", EXTREMES)
def test_extreme_sizes_give_tensorflows_answer_or_error(name):
    graph = Agreement(EXTREMES[name], ("f4", [None]), ("i8", [3]))
    rng = np.random.default_rng(0)
    for _ in range(40):
        numbers = rng.choice([-1, 0, 1, 2, 3, 2**31 - 1, -(2**31), 2**62, -(2**62)], 3)
        graph.on(floats(6), numbers, in_kernels=False)
