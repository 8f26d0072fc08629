"""Whatever the input, each of our parsers returns a sound value or raises one of tfcy's errors.

The examples are seeded. With TFCY_FUZZ_SECONDS, each test goes on with new ones for that long.
"""

import base64
import functools
import gzip
import json
import math
import os
import struct
import time
import zlib
from contextlib import suppress

import numpy as np
import pytest
from google.protobuf import text_format
from google.protobuf.message import DecodeError
from hypothesis import given, settings
from hypothesis import strategies as st

import tfcy
from tests.support import const, op, placeholder
from tfcy import dtypes, errors, protos
from tfcy._formats import sources
from tfcy._ir import names
from tfcy._tables.matching import json_values
from tfcy._tensorflow.graph import GraphHandle
from tfcy._values import composite, tensor_protos
from tfcy._values.fetch import take_array
from tfcy.data import _damage
from tfcy.nn._datasets import read_idx
from tfcy.serving.protocols import json_bodies, json_text, tensors

SECONDS = float(os.environ.get("TFCY_FUZZ_SECONDS", 0))
pytestmark = [
    pytest.mark.timeout(SECONDS + 300),
    pytest.mark.filterwarnings("ignore:.*escape sequence:DeprecationWarning"),  # protobuf's own
]


def fuzzed(**strategies):
    def decorate(check):
        limits = settings(max_examples=1000 if SECONDS else 150, derandomize=not SECONDS)

        def test(tmp_path):
            end, count = time.monotonic() + SECONDS, [0]

            @limits
            @given(example=st.fixed_dictionaries(strategies))
            def run(example):
                count[0] += 1
                check(tmp_path / "file", **example)

            while not count[0] or time.monotonic() < end:
                run()
            print(f"{check.__name__}: {count[0]} inputs")

        return test

    return decorate


def _edit(data, edits):
    for place, removed, added in edits:
        start = place % (len(data) + 1)
        data = data[:start] + added + data[start + removed :]
    return data


def mutants(seeds, *words):
    added = st.binary(max_size=3) | st.sampled_from([b"\xff" * 9 + b"\1", *words])
    edit = st.tuples(st.integers(0, 4000), st.sampled_from([0, 1, 1, 2, 8, 4000]), added)
    return st.builds(_edit, seeds, st.lists(edit, max_size=3))


@functools.cache
def model_files():
    x = placeholder(graph := tfcy.Graph(), shape=[None])
    op("AddV2", x, const(graph, [1]), name="y")
    meta = protos.MetaGraphDef(graph_def=graph.as_graph_def(), meta_info_def={"tags": ["serve"]})
    meta.signature_def["s"].inputs["x"].name, meta.signature_def["s"].outputs["y"].name = (
        "x:0",
        "y:0",
    )
    model = protos.SavedModel(saved_model_schema_version=1, meta_graphs=[meta])
    frozen = graph.as_graph_def()
    marker = frozen.node.add(name=sources.META_GRAPH_NODE, op="NoOp")
    marker.attr[sources.META_GRAPH_ATTR].s = protos.MetaGraphDef(
        signature_def=meta.signature_def
    ).SerializeToString()
    messages = [meta.graph_def, meta, model, frozen]
    texts = list(map(text_format.MessageToString, messages))
    others = [texts[0].encode("utf-16"), b"PK\3\4", b"\x08\x07\x12", b"\x1f\x8b", b"# only\n"]
    return [m.SerializeToString() for m in messages] + [text.encode() for text in texts] + others


@fuzzed(data=mutants(st.integers(0, 12).map(lambda i: model_files()[i]), b"{", b"-1", b'"', b":9"))
def test_model_files(file, data):
    file.write_bytes(data)
    with suppress(errors.OpError):
        assert all(meta.graph_def.node for meta in sources.recognise(file).read().meta_graphs)
        with tfcy.load(file) as model:
            assert all(signature.outputs is not None for signature in model.signatures.values())


@fuzzed(data=mutants(st.just(b'model_checkpoint_path: "/a/b-1"\n'), b"\\0", b"..", b"\\377", b"/"))
def test_the_file_that_names_the_latest_checkpoint(file, data):
    file.with_name("checkpoint").write_bytes(data)
    with pytest.raises(errors.OpError):
        tfcy.load_checkpoint(file.parent)
    with pytest.raises(errors.OpError):
        tfcy.load(file.parent)


_PIECES = ["x", "y", ":", "0", "1", "-", "^", "/", "9" * 12, "\0", " ", "\n", "\ud800", "٣", "²"]
_NAMES = st.lists(st.sampled_from(_PIECES) | st.text(max_size=2), max_size=5).map("".join)


@fuzzed(name=_NAMES)
def test_tensor_names(file, name):
    x = placeholder(graph := tfcy.Graph())
    with suppress(errors.InvalidArgumentError):
        assert graph.get_tensor_by_name(name) is x
        assert name.rstrip("0") == "x:"
    with suppress(errors.InvalidArgumentError):
        assert graph.get_operation_by_name(name).name == name
    with suppress(errors.OpError):
        assert graph.import_graph_def(model_files()[0], {name: x}, [name])
    with suppress(errors.InvalidArgumentError):
        names.check_device(device := name and f"/device:CPU{name}")
        added = graph.add_op("Identity", [x], name=name, device=device)
        assert graph.get_tensor_by_name(f"{added.name}:0").op is added


_KEYS = ["x", "b64", "instances", "inputs", "examples", "context", "signature_name", "values"]
_KEYS += ["indices", "dense_shape", "row_splits", "a:b", "\ud800"]
_ATOMS = (
    st.sampled_from([None, True, 0, 1, -1, 2**31, 2**63, 2**64, 10**400, 1e39, "", "QQ", "\udc80"])
    | st.floats()
    | st.text(max_size=3)
)
_JSON = st.recursive(
    _ATOMS,
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(_KEYS), inner, max_size=3)
        | st.fixed_dictionaries({"values": inner, "row_splits": inner})
        | st.fixed_dictionaries({"values": inner, "indices": inner, "dense_shape": inner})
    ),
    max_leaves=8,
)
_BODIES = st.builds(
    lambda key, named, value: json.dumps({key: {"x": value} if named else value}).encode(),
    st.sampled_from(["instances", "inputs", "examples"]),
    st.booleans(),
    _JSON,
)
_SPECS = st.sampled_from(
    [
        *(tfcy.TensorSpec(None, name) for name in ("f4", "f2", "i4", "u8", "bool", "string", "c8")),
        *(composite.SparseSpec(None, "f4"), composite.RaggedSpec([None, None], "string", 1)),
    ]
)


def _leaves(item):
    return [x for part in item for x in _leaves(part)] if isinstance(item, list) else [item]


@fuzzed(body=_BODIES | mutants(_BODIES, b"[", b"NaN", b"1e999", b',"x":1', b"\\u0078"), spec=_SPECS)
def test_json(file, body, spec):
    try:
        document = json_text.parse_with_arrays(body)
    except errors.InvalidArgumentError:
        return
    assert document.keys() - {"signature_name"} == json.loads(body).keys() - {"signature_name"}
    with suppress(errors.InvalidArgumentError):
        assert json_bodies.read_examples(body).input.example_list_with_context.examples
    with suppress(errors.InvalidArgumentError):
        value = json_bodies.read_inputs(document, {"x": spec}, True).get("x")
        if type(spec) is not tfcy.TensorSpec:
            composite.split("x", spec, value)
        elif value is not None:
            given = json.loads(body).get("inputs", json.loads(body).get("instances"))
            rows = [row["x"] if json_values.is_named(row) else row for row in _leaves(given)]
            for written, read in zip(_leaves(rows), value.ravel().tolist(), strict=True):
                _assert_means(written, read)


def _assert_means(written, read):
    if isinstance(written, dict):
        assert base64.b64decode("".join(written["b64"].split()) + "===", b"-_") == read
    elif isinstance(written, str | bool) or isinstance(read, bytes | bool):
        assert type(read) in (bytes, bool)
        assert read == (written.encode() if isinstance(written, str) else written)
        assert isinstance(written, str | bool)
    elif isinstance(read, int):
        assert read == written
    else:
        assert read == pytest.approx(written, rel=1e-3, abs=1e-7, nan_ok=True)


_SIZES = st.sampled_from([0, 1, 1, 2, 2, 3, -1, 2**31, 2**62])
_VALUES = {
    "tensor_content": st.integers(0, 48).flatmap(lambda n: st.binary(min_size=n, max_size=n)),
    "float8_val": st.binary(max_size=4),
    "string_val": st.lists(st.binary(max_size=2), max_size=4),
    "bool_val": st.lists(st.booleans(), max_size=4),
    **dict.fromkeys(
        ("float_val", "double_val", "scomplex_val", "dcomplex_val"),
        st.lists(st.floats(width=32), max_size=4),
    ),
    **dict.fromkeys(
        ("int_val", "half_val", "int64_val"),
        st.lists(st.sampled_from([0, 1, -1, 7, 200, 65535, 2**31 - 1]), max_size=4),
    ),
    **dict.fromkeys(("uint32_val", "uint64_val"), st.lists(st.integers(0, 2**32 - 1), max_size=4)),
}
_TENSORS = st.builds(
    lambda code, shape, field: protos.TensorProto(
        dtype=code, tensor_shape={"dim": [{"size": size} for size in shape]}, **field
    ).SerializeToString(),
    st.integers(0, 36) | st.just(101),
    st.lists(_SIZES, max_size=3),
    st.one_of([values.map(lambda v, k=key: {k: v}) for key, values in _VALUES.items()]),
)


def decoded_by_tensorflow(proto):
    attrs = {"value": protos.AttrValue(tensor=proto), "dtype": protos.AttrValue(type=proto.dtype)}
    encoded = {name: attr.SerializeToString() for name, attr in attrs.items()}
    node = GraphHandle().add_node("Const", "value", [], [], encoded, "")
    return take_array(node.attr_tensor("value"))


def assert_decoded_as_by_tensorflow(array, proto):
    if array.size and array.dtype != bool:  # of which TensorFlow's parser takes any byte
        theirs = decoded_by_tensorflow(proto)
        assert (array.dtype, array.shape) == (theirs.dtype, theirs.shape)
        if array.dtype == dtypes.string or "int" in array.dtype.name:  # int4 has 4 unused bits
            assert array.tolist() == theirs.tolist()
        else:
            assert array.tobytes() == theirs.tobytes()


@fuzzed(data=_TENSORS | mutants(_TENSORS))
def test_tensor_protos_decode_as_tensorflow_decodes_them(file, data):
    try:
        proto = protos.TensorProto.FromString(data)
        size = tensors.decoded_size({"x": proto})
    except (DecodeError, errors.InvalidArgumentError):
        return
    if size >= 1 << 20:
        return
    try:
        in_a_graph = tensor_protos.decode(proto)
    except errors.InvalidArgumentError:
        with pytest.raises(errors.OpError):
            decoded_by_tensorflow(proto)
        return
    assert_decoded_as_by_tensorflow(in_a_graph, proto)
    try:
        in_a_request = tensors.decode_all({"x": proto})["x"]
    except errors.InvalidArgumentError:
        return
    assert in_a_request.nbytes <= size
    assert_decoded_as_by_tensorflow(in_a_request, proto)


_IDX = st.builds(
    lambda shape, extra: (
        b"\0\0\x08\x03"
        + struct.pack(">3I", *shape)
        + bytes(range(max(min(math.prod(shape), 200) + extra, 0)))
    ),
    st.tuples(*[st.sampled_from([0, 1, 2, 3, 2**16, 2**32 - 1])] * 3),
    st.sampled_from([0, 0, -1, 1]),
)


@fuzzed(data=mutants(_IDX | _IDX.map(lambda data: gzip.compress(data, mtime=0))))
def test_idx_files(file, data):
    file.write_bytes(data)
    with suppress(errors.DataLossError):
        array = read_idx(file, 3)
        plain = gzip.decompress(data) if data[0] else data
        assert plain[4:] == struct.pack(">3I", *array.shape) + array.tobytes()


@fuzzed(
    sizes=st.lists(st.integers(0, 40), max_size=5),
    cut=st.integers(0, 60),
    piece=st.integers(1, 50),
)
def test_the_walk_over_compressed_records(file, sizes, cut, piece):
    frames = [struct.pack("<Q", size) + bytes(size + 8) for size in sizes]
    content = b"".join(frames)[: -cut or None]
    file.write_bytes(zlib.compress(content))
    with pytest.MonkeyPatch.context() as patch, file.open("rb") as stream:
        patch.setattr(_damage, "_CHUNK_BYTES", piece)
        is_whole = _damage.whole_tf_records(_damage._Inflated(stream, zlib.MAX_WBITS))
    assert is_whole == (len(content) in np.cumsum([0, *map(len, frames)]))
