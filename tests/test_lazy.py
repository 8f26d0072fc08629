"""`LazyTensor` and `load_checkpoint`."""

import io
import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import onnx_ir
import pytest

import tfcy
from tests.support import assert_same, counting_copies, floats, invalid, oracle_cases, unary
from tfcy import LazyTensor, errors


def counted(value, **options):
    calls = []
    return calls, LazyTensor(lambda: calls.append(1) or value, value.dtype, value.shape, **options)


def test_it_has_the_interface_of_onnx_irs(capsys):
    value, options = floats(2, 3), {"name": "w", "doc_string": "d", "metadata_props": {"a": "b"}}
    calls, ours = counted(value, **options)
    theirs = onnx_ir.LazyTensor(
        lambda: onnx_ir.tensor(value), onnx_ir.DataType.FLOAT, onnx_ir.Shape([2, 3]), **options
    )
    assert {name for name in dir(theirs) if not name.startswith("_")} <= set(dir(ours))
    for name in ("shape", "size", "nbytes", "cache", *options):
        assert getattr(theirs, name) == getattr(ours, name)
    assert (ours.dtype, ours.meta, "'w'" in repr(ours), calls) == (np.float32, {}, True, [])

    ours.tofile(file := io.BytesIO())
    assert ours.tobytes() == file.getvalue() == theirs.tobytes()
    for array in (ours.numpy(), np.asarray(ours), np.from_dlpack(ours), ours.raw()):
        assert_same(array, value)
    ours.display()
    assert "min 0, max 5" in capsys.readouterr().out
    assert len(calls) == 7


@pytest.mark.parametrize("cache", [False, True])
def test_a_feed_calls_the_function_once(cache):
    calls, lazy = counted(floats(16), cache=cache)
    with counting_copies() as copied:
        assert_same([unary("Neg")(lazy), -tfcy.Tensor(lazy).numpy()], [-floats(16)] * 2)
    assert (len(calls), copied.bytes) == (2 - cache, 0)


def test_threads_share_one_cached_call():
    calls, start = [], threading.Barrier(8)
    lazy = LazyTensor(lambda: calls.append(time.sleep(0.05)) or floats(2), "f4", [2], cache=True)
    with ThreadPoolExecutor(8) as pool:
        arrays = list(pool.map(lambda _: (start.wait(), lazy.numpy())[1], range(8)))
    assert len(calls) == len(set(map(id, arrays))) == 1


@pytest.mark.parametrize("result", [np.ones(2), floats(3), floats(2, 1), None])
def test_a_result_that_was_not_declared_is_an_error(result):
    lazy = LazyTensor(lambda: result, np.float32, [2], cache=True)
    for use in (lazy.numpy, lazy.tobytes, lambda: unary()(lazy)):
        with invalid(r"returned shape|got NoneType"):
            use()


@pytest.mark.parametrize("dtype", [np.float32, np.int64, bool, ml_dtypes.bfloat16, ml_dtypes.int4])
def test_onnx_irs_own_tensors_can_be_fed(dtype, tmp_path):
    value = np.array([[0, 1, 1]]).astype(dtype)
    plain = onnx_ir.tensor(value)
    (tmp_path / "data").write_bytes(plain.tobytes())
    described = {"dtype": plain.dtype, "shape": plain.shape}
    for tensor in (
        plain,
        onnx_ir.LazyTensor(lambda: plain, **described),
        onnx_ir.ExternalTensor("data", 0, plain.nbytes, name="x", base_dir=tmp_path, **described),
        onnx_ir.from_proto(onnx_ir.to_proto(plain)),
        LazyTensor(lambda: plain, **described),
    ):
        assert_same(unary(dtype=dtype)(tensor), value)


def test_lazy_strings():
    expected = np.array([b"a\0", b"b"], object)
    for tensor in (
        LazyTensor(lambda: [b"a\0", "b"], "string", [2]),
        onnx_ir.StringTensor(expected),
    ):
        assert_same(unary(dtype="string")(tensor), expected)


@pytest.mark.parametrize("name", ["", "model.ckpt-2", "model.ckpt-2.index", "model.ckpt-2.meta"])
def test_a_checkpoints_tensors(oracle, name):
    [(_, _, expected)] = oracle_cases(oracle, "training")
    with counting_copies() as copied:
        tensors = tfcy.load_checkpoint(oracle / "training" / name)
        with ThreadPoolExecutor(4) as pool:
            keys = ["weights", "bias"] * 20
            assert_same(
                list(pool.map(np.asarray, map(tensors.get, keys))), [*map(expected.get, keys)]
            )
    assert copied.bytes == 0
    assert tensors["names"].numpy().tolist() == [b"a\0", b"b"]
    with pytest.raises(KeyError, match=r"no tensor 'typo'; it has .*'bias'"):
        tensors["typo"]


def test_listing_a_checkpoint_reads_no_weights(oracle, tmp_path):
    folder = shutil.copytree(oracle / "training", tmp_path / "copy")
    data = folder / "model.ckpt-2.data-00000-of-00001"
    data.write_bytes(bytes(data.stat().st_size))
    bias = tfcy.load_checkpoint(folder)["bias"]
    assert (bias.shape, bias.dtype, bias.nbytes) == ((4,), np.float32, 16)
    with pytest.raises(errors.DataLossError, match=r"cannot read 'bias' from .*model\.ckpt-2"):
        bias.numpy()
    (folder / "model.ckpt-2.index").write_bytes(b"broken" * 20)
    with pytest.raises(errors.OpError, match="cannot read the checkpoint"):
        tfcy.load_checkpoint(folder)
    with pytest.raises(errors.NotFoundError, match="no checkpoint at"):
        tfcy.load_checkpoint(tmp_path / "absent")
