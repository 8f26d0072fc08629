"""`Tensor`, and the aligned arrays that it can share."""

import copy
import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy._core.multiarray import get_handler_name as name_of

import tfcy
from tests.support import assert_same, counting_copies, floats, invalid, placed, unary
from tests.values.test_values import OnlyDLPack


def is_aligned(array):
    return array.ctypes.data % 64 == 0


def test_a_tensor_pins_the_array_that_it_shares():
    array = floats(2, 3)
    alive = weakref.ref(array)
    before = tfcy.stats()
    tensor = tfcy.Tensor(array, copy=False)
    assert tfcy.stats() == before._replace(
        live_tensors=before.live_tensors + 1, pinned_arrays=before.pinned_arrays + 1
    )
    assert (tensor.shape, tensor.dtype, tensor.ndim, tensor.size) == ((2, 3), np.float32, 2, 6)
    view = tensor.numpy()
    assert np.shares_memory(view, array)
    del array, tensor
    assert alive() is not None
    assert view.sum() == 15
    del view
    assert alive() is None


def test_copy_true_copies_once():
    array = floats(8)
    with counting_copies() as copied:
        tensor = tfcy.Tensor(array, copy=True)
    assert copied.bytes == 32
    array[:] = 0
    assert tensor.numpy().sum() == 28


@pytest.mark.parametrize(
    ("make", "dtype", "reason"),
    [
        (lambda: placed(np.ones(4), 8), None, "not aligned.*tfcy.empty"),
        (lambda: floats(4, 4).T, None, "not C-contiguous"),
        (lambda: floats(4), np.float64, "float32 must be converted to float64"),
        (lambda: placed(np.ones(4, ">f4")), None, ">f4 must be converted"),
        (lambda: [1.0], None, "a list has no array memory"),
        (lambda: b"text", None, "strings"),
        (lambda: placed(np.uint8([2])).view(bool), None, "bytes other than 1"),
    ],
)
def test_copy_false_gives_the_reason(make, dtype, reason):
    with invalid(f"copy=False.*{reason}"):
        tfcy.Tensor(make(), dtype, copy=False)


@pytest.mark.parametrize(
    "export", [np.asarray, np.from_dlpack, lambda t: np.asarray(memoryview(t))]
)
def test_exports_share_memory_and_outlive_the_tensor(export):
    tensor = tfcy.Tensor([[1.0, 2.0]], np.float32)
    exported = export(tensor)
    assert np.shares_memory(exported, tensor.numpy())
    del tensor
    assert_same(exported, np.float32([[1, 2]]))


def test_array_protocol_options():
    tensor = tfcy.Tensor(floats(3))
    assert not np.shares_memory(tensor.__array__(copy=True), tensor.numpy())
    assert tensor.__array__(np.float64).dtype == np.float64
    with pytest.raises(ValueError, match="without a copy"):
        tensor.__array__(np.float64, copy=False)


@pytest.mark.parametrize("name", ["bfloat16", "float8_e5m2", "float8_e4m3fn"])
def test_dlpack_carries_types_that_numpy_does_not(name):
    tensor = tfcy.Tensor([1.5, -2], name)
    shared = tfcy.Tensor(OnlyDLPack(tensor), copy=False)
    assert_same(shared.numpy(), tensor.numpy())
    assert_same(np.asarray(tensor), tensor.numpy())


@pytest.mark.parametrize("value", [[b"a"], np.zeros(2, tfcy.dtypes.qint8)])
def test_protocols_refuse_what_they_cannot_describe(value):
    tensor = tfcy.Tensor(value)
    for export in (memoryview, np.from_dlpack):
        with pytest.raises(BufferError):
            export(tensor)
    assert_same(np.asarray(tensor), tensor.numpy())


def test_a_read_only_source_stays_read_only():
    array = floats(4)
    array.flags.writeable = False
    tensor = tfcy.Tensor(array)
    assert memoryview(tensor).readonly
    with pytest.raises(ValueError, match="WRITEABLE"):
        tensor.numpy().flags.writeable = True
    assert tfcy.Tensor(array, copy=True).numpy().flags.writeable


def test_a_string_tensor_is_fed_without_another_copy():
    tensor = tfcy.Tensor([b"a" * 100, b"bc"])
    length = unary("StringLength", "string")
    with counting_copies() as copied:
        assert length(tensor).tolist() == [100, 2]
    assert copied.bytes == 0
    assert tfcy.Tensor(tensor).numpy().tolist() == [b"a" * 100, b"bc"]


def test_pickling_and_copying():
    tensor = tfcy.Tensor([[1, 2]], "bfloat16")
    for other in (pickle.loads(pickle.dumps(tensor)), copy.deepcopy(tensor)):
        assert_same(other.numpy(), tensor.numpy())
        assert not np.shares_memory(other.numpy(), tensor.numpy())


@pytest.mark.parametrize("size", [0, 1, 100, 200_000, 3_000_000])
def test_empty_and_zeros_are_aligned(size):
    assert is_aligned(tfcy.empty(size, np.int16))
    zeros = tfcy.zeros((size, 1))
    assert is_aligned(zeros)
    assert_same(zeros, np.zeros((size, 1), np.float32))


def test_zeros_of_strings_are_empty():
    assert tfcy.zeros(2, "string").tolist() == [b"", b""]


@pytest.mark.parametrize("shape", [(-1,), (2**62, 2**62), (1,) * 255, "ab", (1.5,)])
def test_shapes_that_would_abort_tensorflow(shape):
    with invalid("cannot make an array of shape"):
        tfcy.empty(shape)


def test_memory_that_cannot_be_had():
    with pytest.raises(MemoryError):
        tfcy.empty(2**58, np.uint8)
    for count in (2**50, 2**60):
        with pytest.raises(MemoryError, match="feed 'x:0': no memory"):
            unary(dtype=np.complex128)(np.broadcast_to(np.int8(1), count))


def test_aligned_allocator_covers_its_block_and_thread_only():
    elsewhere, running = [], ThreadPoolExecutor(1)
    running.submit(int).result()  # a thread that starts in the block may inherit it
    with tfcy.aligned_allocator():
        arrays = [np.ones(n) * 2 for n in (1, 7, 1000, 500_000)] + [np.zeros(99)]
        elsewhere.append(running.submit(name_of).result())
    running.shutdown()
    assert all(map(is_aligned, arrays))
    assert elsewhere == [name_of()] == ["default_allocator"]


def test_resizing_keeps_values_and_alignment():
    with tfcy.aligned_allocator():
        array = np.arange(10)
    for size in (11, 50, 999, 40_001, 2_000_000, 30_000, 10):
        array.resize(size, refcheck=False)
        assert is_aligned(array)
        assert array[:10].tolist() == list(range(10))


def test_a_scalar_converts_to_python_numbers():
    tensor = tfcy.Tensor(np.int32(2))
    assert (int(tensor), float(tensor), complex(tensor), "abc"[tensor]) == (2, 2.0, 2j / 1j, "c")


@pytest.mark.parametrize("value", [[1, b"a"], [np.ma.masked_array([1, 2], [0, 1])]])
def test_a_list_that_numpy_would_change_is_refused(value):
    with pytest.raises(tfcy.errors.InvalidArgumentError, match=r"got int at element 0|masked"):
        tfcy.Tensor(value)
