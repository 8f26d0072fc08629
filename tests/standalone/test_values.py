"""Values go in and come out in a process that has not loaded TensorFlow."""

import pytest

from tests.standalone.processes import run_without_tensorflow, write_square_model
from tests.support import installed, run_python


def test_tensors_share_and_copy_numbers():
    run_without_tensorflow("""
        import pickle
        array = floats(300, 100)
        with counting_copies() as copied:
            shared = tfcy.Tensor(array, copy=False)
        assert copied.bytes == 0 and np.shares_memory(shared.numpy(), array)
        assert (tfcy.stats().live_tensors, tfcy.stats().pinned_arrays) == (1, 1)
        for value in (array.T, array.astype("f8"), placed(array, 4), array.tolist()):
            with counting_copies() as copied:
                tensor = tfcy.Tensor(value, np.float32)
            assert copied.bytes == array.nbytes
            assert_same(tensor.numpy(), np.array(value, np.float32))
            assert tensor.numpy().ctypes.data % 64 == 0
        assert_same(pickle.loads(pickle.dumps(shared)).numpy(), array)
        assert np.shares_memory(np.from_dlpack(shared), array)
        assert memoryview(shared).shape == (300, 100)
        assert tfcy.Tensor(np.zeros((0, 3))).numpy().shape == (0, 3)
        bools = tfcy.Tensor(placed(np.uint8([0, 7])).view(bool))
        assert bools.numpy().view("u1").tolist() == [0, 1]
        assert_same(np.asarray(tfcy.LazyTensor(lambda: array, "f4", array.shape)), array)
        with tfcy.aligned_allocator():
            tfcy.Tensor(np.ones(5), copy=False)
    """)


def test_tensors_keep_every_byte_of_their_strings():
    run_without_tensorflow("""
        strings = [b"\\0" * size for size in (0, 1, 21, 22, 23, 24, 100, 70_000)] + ["é".encode()]
        tensor = tfcy.Tensor([strings, strings])
        assert tensor.shape == (2, 9)
        assert tfcy.Tensor(tensor).numpy().tolist() == [strings, strings]
        assert tfcy.Tensor([], object).numpy().shape == (0,)
        with invalid("got int at element 1"):
            tfcy.Tensor([b"x" * 100, 1])
    """)


@pytest.mark.needs_tensorflow
def test_a_tensor_from_before_the_library_was_loaded_is_used_in_place_by_many_threads():
    installed("tensorflow")
    run_python("""
        import gc, threading
        from concurrent.futures import ThreadPoolExecutor
        from tests.standalone.processes import has_loaded_tensorflow
        words = [b"a", b"b" * 22, b"c" * 23, b"d" * 1000]
        tensors = [tfcy.Tensor(floats(99)), tfcy.Tensor(floats(99), copy=True), tfcy.Tensor(words)]
        assert not has_loaded_tensorflow()
        before, barrier = tfcy.stats(), threading.Barrier(4)

        def use(_):
            barrier.wait()
            sizes = tfcy.raw_ops.StringLength(input=tensors[2]).numpy().tolist()
            return sizes, [float(tfcy.raw_ops.Neg(x=t).numpy().sum()) for t in tensors[:2]]

        with ThreadPoolExecutor(4) as pool:
            assert list(pool.map(use, range(4))) == [([1, 22, 23, 1000], [-4851, -4851])] * 4
        assert tfcy.stats()[:3] == before[:3]
        del tensors
        gc.collect()
        assert tfcy.stats()[1:3] == (0, 0)
    """)


def test_every_kind_of_feed_reaches_a_compiled_model():
    run_without_tensorflow("""
        from tfcy.native import Call
        model = tfcy.load(DIGITS)
        for rows in (0, 1, 100, 1000):  # up to a spare block, a block of its own, and a staged one
            x = images(rows)
            expected = model(x)
            for value in (placed(x, 4), tfcy.Tensor(x)):
                with counting_copies() as copied:
                    assert_same(model(value), expected)
                assert copied.bytes == 0
            for value in (x.astype("f8"), np.repeat(x, 2, 2)[..., ::2], x.astype(">f4")):
                with counting_copies() as copied:
                    assert_same(model(value), expected)
                assert copied.bytes == x.nbytes
        x = images(3)
        expected = model(x)
        assert_same(model(x.tolist()), expected)
        for out in (np.zeros(3, "i8"), np.zeros(6, "i8")[::2]):
            model.default_signature.run(x, out={"digit": out})
            assert_same(out, expected["digit"])
        assert_same(Call(model, image=x).inputs[0], x)
        with invalid("expected shape"):
            model(x.astype("f8")[0])
    """)


def test_a_compiled_model_takes_strings_that_it_does_not_read(tmp_path):
    code = """
        from tfcy._core.string_views import as_views
        model, x = tfcy.load(sys.argv[1]), floats(2, 3)
        words = np.array([["a"], [b"b" * 100]], object)
        for value in (words, words.tolist(), tfcy.Tensor(words), as_views(words), words[:0]):
            assert_same(model(x=x, words=value, mode="m"), {"y": x * x})
    """
    run_without_tensorflow(code, write_square_model(tmp_path))
