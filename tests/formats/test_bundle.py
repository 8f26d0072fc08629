"""Our reader of V2 checkpoints, against the files and the reader of TensorFlow."""

import itertools
import marshal
import os
import struct
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

import tfcy
from tests.formats import bundles
from tests.formats.bundles import opened, restore, save, spec
from tests.support import DIGITS, SHARED_MODELS, assert_same, invalid, run_python, shared_model
from tfcy import dtypes, errors
from tfcy._formats import bundle, sorted_table
from tfcy._formats.checkpoints import Prefix
from tfcy._tensorflow.checkpoint import CheckpointReader
from tfcy._values.fetch import take_array

DATA = ".data-00000-of-00001"
# TensorFlow 2.18 has all types up to uint4, but for three kinds of float8.
NUMBERS = [dtypes._from_code(code) for code in range(1, 31) if code not in (7, 20, 21, 26, 27, 28)]
WORDS = np.array([[b"", b"a\0"], [b"\xff" * 200, b"z" * 20_000]], object)
GRID = np.arange(24, dtype=np.float32).reshape(4, 6)
LEFT, RIGHT = np.s_[:, 0:2], np.s_[:, 2:6]


def random_values(dtype, shape):
    limit = 2 if dtype.kind == "b" else 16 if "int4" in dtype.name else 256
    data = np.random.default_rng(0).integers(0, limit, np.prod(shape, dtype=int) * dtype.itemsize)
    return data.astype(np.uint8).view(dtype).reshape(shape)


def assert_same_bits(actual, expected):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    content = np.ndarray.tolist if expected.dtype == object else np.ndarray.tobytes
    assert content(actual) == content(expected)


def in_tiles(name, array, tiles):
    return [(name, array[tile], spec(array.shape, tile)) for tile in tiles]


@pytest.fixture
def grid(tmp_path):
    return save(tmp_path / "c", [("grid", GRID, ""), ("words", WORDS, "")])


@pytest.fixture
def halves(tmp_path):
    return save(tmp_path / "c", in_tiles("grid", GRID, [LEFT, RIGHT]))


def lost(pattern):
    return pytest.raises(errors.DataLossError, match=pattern)


def test_every_dtype_and_kind_of_shape(tmp_path):
    shapes = (), (0,), (3, 0, 2), (5, 3)
    arrays = {f"{d}{shape}": random_values(d, shape) for d in NUMBERS for shape in shapes}
    arrays |= {"wörds": WORDS, "word": WORDS[0, 1, ...], "none": WORDS[:0], "short": WORDS[0]}
    with opened(save(tmp_path / "c", [(*item, "") for item in arrays.items()])) as stored:
        assert sorted(stored.names()) == sorted(arrays)
        for name, array in arrays.items():
            assert stored.describe(name) == (dtypes._to_code(array.dtype), array.shape)
            result = stored.read(name)
            assert_same_bits(result, array)
            assert result.flags.writeable
            assert result.flags.owndata
            assert result.ctypes.data % 64 == 0


def test_an_index_of_many_blocks(tmp_path):
    names = [f"layer/{i}/" + "x" * (i % 7) + f"{i}" * 1000 for i in range(300)]
    prefix = save(tmp_path / "c", [(name, np.int32(i), "") for i, name in enumerate(names)])
    assert prefix.file(".index").stat().st_size > 2 * 256 * 1024  # A block has 256 KiB.
    with opened(prefix) as stored:
        assert [int(stored.read(name)) for name in names] == list(range(300))


def test_the_reference_models():
    shared_model("dtln")
    for file in SHARED_MODELS.rglob("*.index"):
        theirs = CheckpointReader(str(prefix := Prefix.of_file(file)))
        with opened(prefix) as ours:
            assert [(name, *ours.describe(name)) for name in ours.names()] == sorted(
                theirs.entries()
            )
            for name in ours.names():
                assert_same_bits(ours.read(name), take_array(theirs.read(name)))


@pytest.mark.parametrize("dtype", [np.int16, np.float64, object])
def test_every_slice_of_an_irregular_tiling_over_shards(tmp_path, monkeypatch, dtype):
    monkeypatch.setattr(bundle, "_CHUNK_BYTES", 24)
    monkeypatch.setattr(bundle, "_MAX_OPEN_FILES", 2)
    array = np.arange(40).reshape(4, 5, 2)
    array = array.astype("S").astype(object) if dtype is object else array.astype(dtype)
    pinwheel = np.s_[0:1, 0:3], np.s_[0:3, 3:5], np.s_[3:4, 1:5], np.s_[1:4, 0:1], np.s_[1:3, 1:3]
    tiles = in_tiles("x", array, [(*tile, slice(None)) for tile in pinwheel])
    prefix = save(tmp_path / "c", tiles[:2], tiles[2:3], [*tiles[3:], ("whole", array, "")])
    spans = [[slice(*p) for p in itertools.combinations(range(n + 1), 2)] for n in array.shape]
    with opened(prefix) as stored:
        assert stored.names() == ["whole", "x"]
        assert_same(stored.read("x"), array)
        for index in itertools.product(*spans):
            for name in stored.names():
                assert_same(stored.read(name, spec(array.shape, index)), array[index])


@pytest.mark.parametrize("name", [b"x", b"a\0b\xff\xff\0"])
def test_slices_far_into_a_tensor_of_which_the_rest_is_not_stored(tmp_path, name):
    starts = [63, 64, 8191, 8192, *(2**bits + d for bits in range(20, 61, 7) for d in (-1, 0))]
    parts = [f"{2**60} {start},1" for start in starts]
    shard = [(name, np.int64([start]), part) for start, part in zip(starts, parts, strict=True)]
    with opened(save(tmp_path / "c", shard)) as stored:
        [key] = stored.names()
        assert key.encode("utf-8", "surrogateescape") == name
        assert [stored.read(key, part).item() for part in parts] == starts
        with lost("some of its slices are missing"):
            stored.read(key)


def test_a_shard_that_holds_only_empty_tensors(tmp_path):
    prefix = save(tmp_path / "c", [("empty", GRID[:0], "")], [("grid", GRID, "")])
    with opened(prefix) as stored:
        assert_same([stored.read("empty"), stored.read("grid")], [GRID[:0], GRID])


@pytest.mark.parametrize(
    "part", ["4 6", "4 6 -", "4 5 -:-", "4 6 3,2:-", "4 6 -1,2:-", "4 6 a:-", "4 6 ٣,1:-", " "]
)
def test_a_wrong_slice(grid, part):
    with invalid(r"cannot read 'grid' from .*slice"):
        opened(grid).read("grid", part)


def test_the_other_byte_order(tmp_path):
    kinds = np.int8, np.float16, np.float32, np.int64, np.complex64, np.complex128
    arrays = {np.dtype(kind).name: (GRID * 1.5).astype(kind) for kind in kinds}
    arrays["complex64"] *= 1 + 2j
    swapped = [(name, array.byteswap(), "") for name, array in arrays.items()]
    prefix = save(tmp_path / "c", [*swapped, ("words", WORDS[0], "")])
    messages = bundles.messages(prefix)
    messages[b""].endianness = messages[b""].BIG
    lengths = struct.pack(">II", 0, 2)
    rest = struct.pack(">I", bundles.masked_crc(lengths)) + b"a\0"
    messages[b"words"].crc32c = bundles.masked_crc(lengths + rest)
    bundles.write_index(prefix, messages)
    prefix.file(DATA).write_bytes(prefix.file(DATA).read_bytes()[: -len(rest)] + rest)
    for name, array in {**arrays, "words": WORDS[0]}.items():
        assert_same(restore(prefix, name, array.dtype), array)
        assert_same(opened(prefix).read(name), array)
    assert_same(opened(prefix).read("int64", "4 6 -:2,4"), arrays["int64"][RIGHT])


def test_a_compressed_index(grid):
    snappy = pytest.importorskip("pyarrow").Codec("snappy")
    packed = snappy.compress(bundles.block_of(bundles.messages(grid)), asbytes=True)
    grid.file(".index").write_bytes(bundles.table(packed, compression=1))
    assert_same(opened(grid).read("grid"), restore(grid, "grid", np.float32))
    noise = np.random.default_rng(0).bytes(70_000)
    for data in (b"", b"ab" * 999, noise, noise[:3000] * 3, Path(__file__).read_bytes()):
        assert sorted_table._decompress(snappy.compress(data, asbytes=True)) == data


def test_bool_bytes_above_one_become_true(tmp_path):
    prefix = save(tmp_path / "c", [("flags", np.uint8([0, 1, 2, 255]), "")])
    messages = bundles.messages(prefix)
    messages[b"flags"].dtype = dtypes._to_code(bool)
    bundles.write_index(prefix, messages)
    assert opened(prefix).read("flags").tobytes() == b"\0\1\1\1"


def test_a_variant_is_listed_but_not_read(tmp_path):
    tfcy.raw_ops.SaveV2(bytes(tmp_path / "c"), ["v"], [""], [tfcy.raw_ops.OptionalNone()])
    tensor = tfcy.load_checkpoint(tmp_path / "c")["v"]
    assert (tensor.dtype, tensor.shape) == (dtypes.variant, ())
    with invalid("'v' from .*it is a variant"):
        tensor.numpy()


def test_fingerprints(tmp_path):
    arrays = {"a": GRID, "b": GRID, "c": GRID + 1, "d": GRID.ravel(), "e": GRID.view(np.int32)}
    stored = opened(save(tmp_path / "c", [(*item, "") for item in arrays.items()]))
    assert stored.fingerprint("a") == stored.fingerprint("b")
    assert len(set(map(stored.fingerprint, arrays))) == 4


def test_an_unknown_name_and_a_closed_bundle(grid):
    before = len(list(Path("/proc/self/fd").iterdir()))
    with opened(grid) as stored, ThreadPoolExecutor(4) as pool:
        assert_same(list(pool.map(stored.read, ["grid", "words"] * 20)), [GRID, WORDS] * 20)
        assert "typo" not in stored
        with pytest.raises(errors.NotFoundError, match="has no tensor 'typo'"):
            stored.read("typo")
    assert len(list(Path("/proc/self/fd").iterdir())) <= before
    with pytest.raises(errors.FailedPreconditionError, match="closed"):
        stored.read("grid")


def test_a_stored_index_needs_no_protobuf_and_a_checkpoint_no_tensorflow(grid, tmp_path):
    index = bundle.read_index(grid.file(".index").read_bytes(), "the index")
    (tmp_path / "index").write_bytes(marshal.dumps(index))
    code = """
        import marshal, pathlib, sys, tfcy
        from tfcy._formats import bundle, checkpoints
        folder = pathlib.Path(sys.argv[1])
        index = marshal.loads((folder / "index").read_bytes())
        assert bundle.Bundle(checkpoints.Prefix(folder, "c"), index).read("grid").sum() == 276
        assert "google.protobuf" not in sys.modules
        assert all(tensor.numpy().size for tensor in tfcy.load_checkpoint(sys.argv[2]).values())
        assert "libtensorflow" not in open("/proc/self/maps").read()
    """
    run_python(code, tmp_path, DIGITS, prelude="")


@pytest.mark.parametrize("tiles", [[np.s_[:, :]], [np.s_[:, 0:500], np.s_[:, 500:1000]]])
def test_a_tensor_is_not_held_twice(tmp_path, monkeypatch, tiles):
    monkeypatch.setattr(bundle, "_CHUNK_BYTES", 1 << 16)
    array = random_values(np.dtype(np.int32), (500, 1000))
    stored = opened(save(tmp_path / "c", in_tiles("x", array, tiles)))
    tracemalloc.start()
    try:
        result = stored.read("x")
        assert array.nbytes <= tracemalloc.get_traced_memory()[1] < 1.1 * array.nbytes
    finally:
        tracemalloc.stop()
    assert_same(result, array)


def test_every_cut_and_flip_is_noticed(tmp_path):
    arrays = {"grid": GRID, "words": WORDS[:, 0]}
    prefix = save(
        tmp_path / "c", [*in_tiles("grid", GRID, [LEFT, RIGHT]), ("words", WORDS[:, 0], "")]
    )

    def read_all():
        return {name: tensor.numpy() for name, tensor in tfcy.load_checkpoint(str(prefix)).items()}

    for file in (prefix.file(".index"), prefix.file(DATA)):
        data = file.read_bytes()
        for at in range(len(data)):
            file.write_bytes(data[:at])
            with lost(file.name):
                read_all()
            file.write_bytes(data[:at] + bytes([data[at] ^ 1 << at % 8]) + data[at + 1 :])
            if file.suffix == ".index" and len(data) - 48 <= at < len(data) - 8:
                with suppress(errors.DataLossError):  # The footer has padding and no checksum.
                    assert_same(read_all(), arrays)
            else:
                with lost(file.name):
                    read_all()
        file.write_bytes(data)


def test_damage_outside_the_wanted_slice_is_noticed(grid):
    grid.file(DATA).write_bytes(b"\1" + grid.file(DATA).read_bytes()[1:])
    with lost("does not match its checksum"):
        opened(grid).read("grid", "4 6 3,1:-")


def test_swapped_missing_and_foreign_shards(tmp_path):
    prefix = save(tmp_path / "c", [("a", GRID, "")], [("b", -GRID, "")])
    first, second = (prefix.file(f".data-0000{i}-of-00002") for i in range(2))
    second.replace(first)
    with lost(rf"cannot read 'a' from .*{first.name}.* checksum"):
        opened(prefix).read("a")
    with pytest.raises(errors.NotFoundError, match=rf"'b' from .*{second.name}' is missing"):
        opened(prefix).read("b")
    for make, remove in ((os.mkfifo, os.unlink), (os.mkdir, os.rmdir)):
        make(second)
        with lost(second.name):
            opened(prefix).read("b")
        remove(second)
    for file in (first, prefix.file(".index")):
        file.write_text("version https://git-lfs.github.com/spec/v1\n" + "0" * 90)
        with lost(f"{file.name}' is a Git LFS pointer"):
            tfcy.load_checkpoint(str(prefix))["a"].numpy()


def test_files_that_are_replaced_or_cut_later(grid, tmp_path):
    listed, stored = tfcy.load_checkpoint(str(grid)), opened(grid)
    first = stored.read("grid")
    save(tmp_path / "c", [("grid", GRID + 1, ""), ("words", WORDS, "")])
    assert_same(stored.read("grid"), GRID)
    with lost("was replaced"):
        listed["grid"].numpy()
    (stored := opened(grid)).read("grid")
    os.truncate(grid.file(DATA), 10)
    with lost("it ends before byte 96"):
        stored.read("grid")
    assert_same(first, GRID)


def _shape(*sizes):
    return {"dim": [{"size": size} for size in sizes]}


@pytest.mark.parametrize(
    ("name", "fields", "message"),
    [
        ("words", {"size": 2**62}, "the tensor ends at byte"),
        ("words", {"offset": 2**63 - 1}, "the tensor ends at byte"),
        ("words", {"shape": _shape(2**40)}, "bytes for the shape"),
        ("words", {"dtype": 4, "shape": _shape(2**50), "size": 2**50}, "the tensor ends at byte"),
        ("words", {"offset": 95}, "the data of 'grid' overlaps that of 'words'"),
        ("grid", {"offset": -1}, "invalid shard, offset or size"),
        ("grid", {"shard_id": 1}, "invalid shard, offset or size"),
        ("grid", {"dtype": 101}, "invalid dtype"),
        ("grid", {"dtype": 2}, "bytes for the shape"),
        ("grid", {"shape": _shape(-4, -6)}, "invalid shape"),
        ("grid", {"shape": _shape(0, 2**62, 2**62)}, "no array can have its shape"),
        ("grid", {"shape": _shape(24, *[1] * 70)}, "no array can have its shape"),
    ],
)
def test_an_absurd_entry_with_a_right_checksum(grid, name, fields, message):
    messages = bundles.messages(grid)
    entry = messages[name.encode()]
    for field in fields:
        entry.ClearField(field)
    entry.MergeFrom(type(entry)(**fields))
    bundles.write_index(grid, messages)
    with lost(message) as caught:
        opened(grid).read(name)
    assert repr(name) in str(caught.value)


@pytest.mark.parametrize(
    ("tiles", "message"),
    [
        ([LEFT], "slices are missing"),
        ([np.s_[:, 0:3], RIGHT], "slices overlap"),
        ([LEFT, np.s_[:, 1:5]], "slices overlap"),  # These have the right number of elements.
    ],
)
def test_slices_that_do_not_tile(tmp_path, tiles, message):
    with lost(f"cannot read 'grid' from .*{message}"):
        opened(save(tmp_path / "c", in_tiles("grid", GRID, tiles))).read("grid")


def test_a_listed_slice_that_is_not_stored(halves):
    messages = bundles.messages(halves)
    del messages[list(messages)[1]]
    bundles.write_index(halves, messages)
    with lost("'grid' has a slice that is missing"):
        opened(halves)


def test_keys_that_would_grow_beyond_the_file():
    entries = [b"\0" + bundles.varint(9000) + b"\0" + b"x" * 9000]
    entries += [bundles.varint(9000 + i) + b"\1\0x" for i in range(1000)]
    with lost("does not fit its block"):
        bundle.read_index(bundles.table(b"".join(entries) + bundles.block([])), "the index")
