"""Lookup tables, in models without a session and in sessions."""

import os
import pickle
import shutil
import time

import numpy as np
import pytest

import tfcy
from tests.compiler.support import outcome
from tests.standalone.processes import run_without_tensorflow
from tests.standalone.saved import Saved, Stateful, Twins, assert_alike, is_alone, shape_attr
from tests.support import shared_model
from tfcy import errors
from tfcy.models.standalone import drafting

PAIRS = ["O O", "O i8", "O i4", "O f4", "O f8", "O ?", "i8 O", "i8 i8", "i8 f4", "i4 i4", "i4 O"]


def strings(*items):
    return np.array([item.encode() for item in items], object)


def random_items(random, dtype, shape):
    if dtype != "O":
        return (random.integers(-50, 50, shape) * (2**33 + 1 if dtype == "i8" else 1)).astype(dtype)
    items = [
        random.bytes(1) * random.integers(0, 30) + b"ab"[: i % 3]
        for i in range(np.prod(shape, dtype=int))
    ]
    return np.array(items, object).reshape(shape)


def add_table(saved, keys, values, op_type="HashTableV2", fill="LookupTableImportV2", marks=()):
    attrs = {"key_dtype": keys.dtype, "value_dtype": values.dtype}
    if "OfTensors" in op_type:
        attrs["value_shape"] = shape_attr(values.shape[1:])
    table = saved.add(op_type, *marks, use_node_name_sharing={"b": True}, **attrs)
    names = ("Tkey", "Tval") if fill.startswith("Initialize") else ("Tin", "Tout")
    types = dict(zip(names, (keys.dtype, values.dtype), strict=True))
    unshaped = [
        saved.add("PlaceholderWithDefault", x, dtype=x.dtype, shape=shape_attr(None))
        for x in (keys, values)
    ]
    saved.set_up.append(saved.add(fill, table, *unshaped, **types))
    return table


def sign_lookup(saved, table, key_dtype, value_dtype, shapes=((None,), ()), suffix="V2"):
    x, default = saved.input("x", key_dtype, shapes[0]), saved.input("d", value_dtype, shapes[1])
    found = saved.add(
        f"LookupTableFind{suffix}", table, x, default, Tin=key_dtype, Tout=value_dtype
    )
    saved.sign([x, default], [found, saved.add(f"LookupTableSize{suffix}", table)])
    export = saved.add(f"LookupTableExport{suffix}", table, Tkeys=key_dtype, Tvalues=value_dtype)
    saved.sign([], [export, f"{export}:1"], "export")


def entries(model):
    keys, values = model.signatures["export"]().values()
    return keys.shape, values.shape, sorted(zip(keys.tolist(), values.tolist(), strict=True))


def file_model(folder, data, key="O", value="i8", key_index=-2, value_index=-1, **attrs):
    saved = Saved()
    table = saved.add("HashTableV2", key_dtype=key, value_dtype=value, shared_name={"s": b"t"})
    attrs |= {"key_index": key_index, "value_index": value_index}
    fields = {name: {"s" if isinstance(x, bytes) else "i": x} for name, x in attrs.items()}
    saved.set_up.append(
        saved.add("InitializeTableFromTextFileV2", table, saved.asset(data), **fields)
    )
    sign_lookup(saved, table, key, value)
    return saved.save(folder)


def look_up(model, *words):
    return model(x=strings(*words), d=np.int64(-1))["y0"].tolist()


@pytest.mark.needs_tensorflow
@pytest.mark.parametrize("pair", PAIRS)
def test_each_pair_of_dtypes(tmp_path, pair):
    (key, value), random, saved = pair.split(), np.random.default_rng(0), Saved()
    keys = np.unique(random_items(random, key, (60,)))
    table = add_table(saved, keys, random_items(random, value, keys.shape))
    sign_lookup(saved, table, key, value, [(None, None), ()])
    twins = Twins(saved.save(tmp_path))
    asked = random.permutation(np.concatenate([keys, random_items(random, key, keys.shape)]))
    for x in (asked.reshape(2, -1), asked[:0].reshape(0, 3), asked[:1].reshape(1, 1)):
        twins(x=x, d=random_items(random, value, ()))
    assert entries(twins.ours) == entries(twins.theirs)
    assert is_alone(twins.ours)


@pytest.mark.needs_tensorflow
@pytest.mark.parametrize(
    ("op_type", "fill", "width"),
    [
        ("HashTable", "InitializeTable", ()),
        ("HashTableV2", "InitializeTableV2", ()),
        ("MutableHashTable", "LookupTableImport", ()),
        ("MutableHashTableV2", "LookupTableImportV2", ()),
        ("MutableHashTableOfTensorsV2", "LookupTableImportV2", (3,)),
    ],
)
@pytest.mark.parametrize("default_shape", [(), (None,)])
def test_each_kind_of_table(tmp_path, any_way, op_type, fill, width, default_shape):
    random, saved = np.random.default_rng(1), Saved()
    keys, values = np.int64([5, -1, 2**62, 5]), random_items(random, "O", (4, *width))
    if "Mutable" not in op_type:
        values[3] = values[0]
    table = add_table(saved, keys, values, op_type, fill)
    suffix = "V2" * op_type.endswith("V2")
    sign_lookup(saved, table, "i8", "O", [(None,), (*default_shape, *width)], suffix)
    twins = Twins(saved.save(tmp_path))
    # TensorFlow reads the first default even if there is none.
    for x in ([7, 5, 8, 2**62, -1], [] if not default_shape else [7]):
        rows = (len(x),) * len(default_shape)
        twins(x=np.int64(x), d=random_items(random, "O", (*rows, *width)))
    assert entries(twins.ours) == entries(twins.theirs)
    twins.ours.session  # noqa: B018 (it hands the model over)
    twins(
        x=keys, d=random_items(random, "O", ((4,) * len(default_shape) + width)), stays_alone=False
    )


@pytest.mark.needs_tensorflow
def test_a_dense_table_keeps_its_buckets_and_refuses_its_marks(tmp_path, any_way):
    saved = Saved()
    keys, values = np.int64([[-1], [9], [-2], [3]]), np.float32([[0], [1], [2], [3]])
    table = add_table(saved, keys, values, "MutableDenseHashTableV2", marks=np.int64([-1, -2]))
    sign_lookup(saved, table, "i8", "f4", [(None, None), ()])
    twins = Twins(saved.save(tmp_path))
    for x in ([[9], [3], [4]], [[3], [-1]], [[-2]], [[3, 9]], np.empty((0, 1))):
        twins(x=np.int64(x), d=np.float32(7))
    twins("export")


@pytest.mark.needs_tensorflow
@pytest.mark.parametrize("values", [[1, 2, 3], []])
def test_odd_contents_load_as_in_tensorflow(tmp_path, values):
    saved = Saved()
    table = add_table(saved, strings(*"aba"[: len(values)]), np.int64(values))
    sign_lookup(saved, table, "O", "i8")
    compare_loading(saved.save(tmp_path))


def compare_loading(path):
    """Assert that loading ends as it does in TensorFlow. Tell whether tfcy has done it alone."""
    ours = outcome(tfcy.load, path)
    theirs = outcome(lambda: tfcy.load(path, backend="tensorflow"))
    if isinstance(ours, errors.OpError) or isinstance(theirs, errors.OpError):
        assert_alike(ours, theirs)
        return False
    assert entries(ours) == entries(theirs)
    return is_alone(ours)


@pytest.mark.needs_tensorflow
@pytest.mark.parametrize(
    ("data", "attrs"),
    [
        (b"a\r\nb\rc\n\xff \x00\nlast", {"offset": 3}),
        (b"a\nb\n\n", {"vocab_size": 2}),
        (b"a\n\r", {}),
        (b"a\tb\nc", {"key": "i8", "value": "O", "key_index": -1, "value_index": -2}),
        (b" 7 \n+8\n-9223372036854775808\n", {"key": "i8"}),
        (
            b"a,,1\nb,x,2,3",
            {"value": "i4", "key_index": 0, "value_index": 2, "delimiter": b",", "offset": 5},
        ),
        (
            b"a\t16777217.000000001\nb\t.5e-3\nc\t-0",
            {"value": "f4", "key_index": 0, "value_index": 1},
        ),
    ],
)
def test_vocabulary_files(tmp_path, data, attrs):
    assert compare_loading(file_model(tmp_path, data, **attrs))


@pytest.mark.needs_tensorflow
def test_damaged_vocabulary_files_load_as_in_tensorflow(tmp_path):
    random, alone = np.random.default_rng(2), 0
    pieces = [
        *(bytes([x]) for x in b"\n\n\r\t\t \0-+.e0a"),
        b"2147483648",
        b"9" * 19,
        b"inf",
        b"0x",
    ]
    end = time.monotonic() + float(os.environ.get("TFCY_FUZZ_SECONDS", 0))
    for attempt in range(10**9):
        if attempt >= 60 and time.monotonic() > end:
            break
        parts = [b"1", b"\t", b"25", b"\n", b"30", b"\t", b"4", b"\n"][
            : random.choice([0, *[8] * 20])
        ]
        for _ in range(random.integers(3)):
            parts.insert(random.integers(len(parts) + 1), pieces[random.integers(len(pieces))])
        key, value = str(random.choice([x for x in PAIRS if "?" not in x])).split()
        attrs = {
            "key_index": int(random.choice([-2, -1, 0, 0, 0, 1])),
            "value_index": int(random.choice([-2, -1, 0, 1, 1, 1, 2])),
            "vocab_size": int(random.choice([-1, -1, -1, -1, 0, 1, 2, 3])),
            "offset": int(random.integers(3)),
        }
        try:
            alone += compare_loading(file_model(tmp_path, b"".join(parts), key, value, **attrs))
        except AssertionError as failure:
            raise AssertionError((b"".join(parts), key, value, attrs)) from failure
    assert alone > 7


def test_a_table_needs_no_tensorflow_and_outlasts_its_file(tmp_path):
    file_model(tmp_path / "model", b"a\nb\n")
    code = """
        import pickle, shutil
        from pathlib import Path
        from tests.standalone.test_tables import look_up, strings
        folder = Path(sys.argv[1])
        os.environ["TFCY_CACHE_DIR"] = str(folder / "cache")
        first = tfcy.load(folder / "model", backend="compiled", freeze=True)
        next((folder / "model" / "assets").iterdir()).write_bytes(b"c\\nb\\na\\n")
        second = pickle.loads(pickle.dumps(first))
        shutil.rmtree(folder / "model")
        first.write_frozen(folder / "frozen.pb")
        for model in (first, tfcy.load(folder / "frozen.pb")):
            assert look_up(model, *"abc") == [0, 1, -1]
        assert look_up(second, *"abc") == [2, 1, 0]
        in_child(lambda: np.testing.assert_equal(look_up(first, "b"), [1]))
    """
    run_without_tensorflow(code, str(tmp_path))


@pytest.mark.needs_tensorflow
@pytest.mark.parametrize("freeze", [False, True])
def test_a_session_gets_a_table_from_memory_and_compiles_its_lookups(tmp_path, freeze):
    model = tfcy.load(file_model(tmp_path / "model", b"a\nb\n"), backend="compiled", freeze=freeze)
    shutil.rmtree(tmp_path / "model")
    signature = model.default_signature
    feeds = {signature.input_tensors["x"]: strings("b", "z"), signature.input_tensors["d"]: 9}
    assert model.session.run(signature.output_tensors["y0"], feeds).tolist() == [1, 9]
    assert look_up(model, "b", "z") == [1, -1]
    assert signature.select("y0").backend == "compiled"
    model.write_frozen(tmp_path / "frozen.pb")
    assert look_up(tfcy.load(tmp_path / "frozen.pb"), "b", "z") == [1, -1]


def test_the_cache_holds_no_vocabulary(tmp_path, monkeypatch):
    monkeypatch.setenv("TFCY_CACHE_DIR", str(tmp_path / "cache"))
    saved = Saved()
    sign_lookup(saved, add_table(saved, strings("secret", "b"), np.int64([4, 5])), "O", "i8")
    assert look_up(tfcy.load(saved.save(tmp_path / "model")), "secret") == [4]
    monkeypatch.setattr(drafting, "draft", None)
    assert look_up(tfcy.load(tmp_path / "model"), "b", "c") == [5, -1]
    files = [path for path in (tmp_path / "cache").rglob("*") if path.is_file()]
    assert not any(b"secret" in path.read_bytes() for path in files)


def test_composed_models_have_their_own_tables_and_state(tmp_path):
    first, saved = Stateful(), Saved()
    count = first.variable(np.int64(0))
    first.then("AssignAddVariableOp", count, np.int64(1), dtype="i8")
    first.sign([], [first.read(count, "i8")])
    table = add_table(saved, np.int64([2, 3]), strings("two", "three"))
    sign_lookup(saved, table, "i8", "O", [(), ()])
    counter, names = tfcy.load(first.save(tmp_path / "a")), tfcy.load(saved.save(tmp_path / "b"))
    counter()
    both = tfcy.compose(counter, names, {"x": "y0"})
    assert [both(d="many")["y0"].item() for _ in range(3)] == [b"two", b"three", b"many"]
    assert counter()["y0"] == 2
    assert all(map(is_alone, (counter, names, both)))


def test_a_predictor_looks_words_up(tmp_path):
    saved = Saved()
    table = add_table(saved, strings("a", "b"), np.int64([4, 5]))
    x = saved.input("x", "O", [None])
    saved.sign([x], [saved.add("LookupTableFindV2", table, x, np.int64(0), Tin="O", Tout="i8")])
    predictor = pickle.loads(pickle.dumps(tfcy.Predictor(saved.save(tmp_path))))
    assert predictor({"x": strings("b", "c", "a")})["y0"].tolist() == [5, 0, 4]


@pytest.mark.needs_tensorflow
def test_a_write_to_a_table_is_seen_by_the_next_lookup(tmp_path):
    saved = Saved()
    table = add_table(saved, strings("a"), np.int64([4]), "MutableHashTableV2")
    sign_lookup(saved, table, "O", "i8")
    insert = saved.add("LookupTableInsertV2", table, "x", np.int64([5]), Tin="O", Tout="i8")
    saved.sign(["x"], [saved.add("LookupTableSizeV2", table, f"^{insert}")], "insert")
    model = tfcy.load(saved.save(tmp_path))
    assert look_up(model, "a", "b") == [4, -1]
    assert is_alone(model)
    for size, word in enumerate("bc", 2):
        assert model.signatures["insert"](strings(word))["y0"] == size
        assert look_up(model, "a", word) == [4, 5]
    with pytest.raises(TypeError, match="cannot be pickled"):
        pickle.dumps(model)


@pytest.mark.needs_tensorflow
def test_a_session_leaves_a_table_that_is_not_filled_to_tensorflow():
    graph = tfcy.Graph()
    with graph.as_default():
        table = tfcy.raw_ops.HashTableV2(key_dtype="int64", value_dtype="int64", shared_name="t")
        found = tfcy.raw_ops.LookupTableFindV2(table, np.int64([1, 2]), np.int64(0))
        fill = tfcy.raw_ops.LookupTableImportV2(table, np.int64([2]), np.int64([7]))
    session = tfcy.Session(graph)
    early = session.make_callable(found)
    with pytest.raises(errors.FailedPreconditionError):
        early()
    session.run(fill)
    late = session.make_callable(found)
    assert (early.backend, late.backend) == ("tensorflow", "compiled")
    assert early().tolist() == late().tolist() == [0, 7]


def test_a_moved_model_gives_its_assets_new_path(tmp_path, monkeypatch):
    monkeypatch.setenv("TFCY_CACHE_DIR", str(tmp_path / "cache"))
    saved = Saved()
    saved.sign([], [saved.add("Identity", saved.asset(b""), T="O")])
    shutil.copytree(saved.save(tmp_path / "first"), tmp_path / "second")
    for name in ("first", "second"):
        assert tfcy.load(tmp_path / name)()["y0"].item().startswith(bytes(tmp_path / name))


@pytest.mark.parametrize("name", ["cpu", "gpu", "tf2"])
def test_assets_in_string_variables_need_no_session(name):
    model = tfcy.load(shared_model(f"half_plus_two_{name}") / "model", backend="compiled")
    assert model(x=np.float32([[3]] if name != "tf2" else [3]))["y"].item() == 3.5
    assert is_alone(model)
