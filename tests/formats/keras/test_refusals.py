"""Files that are incomplete, damaged or unsafe get a clear error."""

import json
import random
import shutil
import sys
import zipfile
from contextlib import suppress

import h5py
import numpy as np
import pytest

import tfcy
from tests.formats.keras.writing import (
    WEIGHTS,
    X,
    layer,
    network,
    sequential,
    two_layers,
    write_archive,
    write_h5,
    write_weights,
    y_of,
)
from tests.support import DIGITS, invalid, run_python
from tfcy import errors
from tfcy._formats.keras import limits

KERNEL = "model_weights/first/first/weight_0:0"


@pytest.fixture
def h5(tmp_path):
    return write_h5(tmp_path / "model.h5", two_layers(), WEIGHTS)


def damaged(pattern):
    return pytest.raises(errors.DataLossError, match=pattern)


def test_half_a_model_says_which_half_is_missing(tmp_path, h5):
    with h5py.File(tmp_path / "old.h5", "w") as file:
        write_weights(file, WEIGHTS)
    with zipfile.ZipFile(write_archive(tmp_path / "model.keras")) as archive:
        archive.extractall(tmp_path)
    for name in ("old.h5", "model.weights.h5"):
        with invalid("only weights, and the model's architecture is missing.*weights="):
            tfcy.load(tmp_path / name)
    with invalid("the weights are missing.*weights="):
        tfcy.load(tmp_path / "config.json")
    with pytest.raises(errors.NotFoundError, match=r"no file or folder.*absent"):
        tfcy.load(tmp_path / "config.json", weights=tmp_path / "absent")
    with invalid("no file of Keras's weights"):
        tfcy.load(tmp_path / "config.json", weights=DIGITS / "saved_model.pb")
    for whole in (h5, DIGITS):
        with invalid("only with a Keras architecture in JSON"):
            tfcy.load(whole, weights=h5)


def test_without_h5py(h5, monkeypatch):
    monkeypatch.setitem(sys.modules, "h5py", None)
    with pytest.raises(errors.NotFoundError, match=r"pip install 'tfcy\[keras\]'"):
        tfcy.load(h5)


def test_an_unknown_argument_or_class_is_refused_by_the_layers_name(tmp_path):
    custom = sequential(layer("Mine", "first", batch_input_shape=[None, 3]))
    for description, words in [(two_layers(gain=2), "gain=2"), (custom, "custom layer")]:
        with pytest.raises(errors.UnimplementedError, match=f"'first'.*{words}.*export"):
            tfcy.load(write_h5(tmp_path / "model.h5", description, WEIGHTS))


@pytest.mark.parametrize(
    ("weights", "words"),
    [
        ({"first": WEIGHTS["first"]}, "none for the layer 'second'"),
        ({**WEIGHTS, "third": WEIGHTS["first"]}, "nothing uses those of 'third'"),
        ({**WEIGHTS, "first": WEIGHTS["first"][:1]}, "'first'.* 2 weights, but 1 are stored"),
        ({**WEIGHTS, "first": WEIGHTS["first"][::-1]}, r"'first'.*shape \(3, 3\), but"),
    ],
)
def test_the_weights_must_be_those_of_the_layers(tmp_path, weights, words):
    with damaged(words):
        tfcy.load(write_h5(tmp_path / "model.h5", two_layers(), weights))


@pytest.mark.parametrize(
    ("places", "words"),
    [
        (["layers/dense"], "2 layers of the class Dense, but 1 are stored"),
        (["layers/dense", "layers/dense_1", "layers/conv2d"], "no layer uses.*conv2d"),
        (["layers/dense", "layers/dense_1", "layers/dense/extra"], "no layer uses.*extra"),
    ],
)
def test_the_weights_of_an_archive_must_be_those_of_the_layers(tmp_path, places, words):
    with damaged(words):
        tfcy.load(write_archive(tmp_path / "model.keras", places=places))


def _virtual(file, other):
    layout = h5py.VirtualLayout((3, 3), "f4")
    layout[:] = h5py.VirtualSource(other, KERNEL, (3, 3))
    file.create_virtual_dataset(KERNEL, layout)


def _with_a_plugin(file, _):
    file.create_dataset(KERNEL, (3, 3), "f4", compression=32015, allow_unknown_filter=True)


@pytest.mark.parametrize(
    ("replace", "words"),
    [
        (lambda f, other: f.update({KERNEL: h5py.ExternalLink(other, KERNEL)}), "never follows"),
        (lambda f, _: f.update({KERNEL: h5py.SoftLink("/model_weights")}), "never follows"),
        (lambda f, x: f.create_dataset(KERNEL, (3, 3), "f4", external=[(x, 0, 36)]), "never opens"),
        (_virtual, "never opens"),
        (_with_a_plugin, "never loads"),
        (lambda f, _: f.create_dataset(KERNEL, (3, 3), "f4"), "never written"),
        (lambda f, _: f.create_dataset(KERNEL, (1 << 20,) * 2, "f4", chunks=True), "shape"),
        (lambda f, _: f.create_dataset(KERNEL, data=np.ones((3, 3), "i1")), "quantized"),
    ],
)
def test_a_weight_must_be_plainly_in_the_file(tmp_path, h5, replace, words):
    other = str(shutil.copy(h5, tmp_path / "other.h5"))
    with h5py.File(h5, "r+") as file:
        del file[KERNEL]
        replace(file, other)
    with pytest.raises(errors.OpError, match=words):
        tfcy.load(h5)


def test_a_group_that_holds_itself(tmp_path):
    with zipfile.ZipFile(write_archive(tmp_path / "model.keras")) as archive:
        archive.extractall(tmp_path / "folder")
    with h5py.File(tmp_path / "folder" / "model.weights.h5", "r+") as file:
        file["layers/again"] = file["layers"]
    with damaged("more than 100 deep"):
        tfcy.load(tmp_path / "folder")


@pytest.mark.parametrize("name", ["../outside.h5", "/outside.h5", "assets\\..\\..\\outside.h5"])
def test_no_path_leads_out_of_an_archive(tmp_path, name):
    shards = json.dumps({"weight_map": {"/vars": name}})
    for members in ({name: ""}, {"model.weights.h5": None, "model.weights.json": shards}):
        with invalid("leads out of the archive"):
            tfcy.load(write_archive(tmp_path / "model.keras", members))


def test_no_link_leads_out_of_a_folder_but_in_the_hubs_cache(tmp_path):
    with zipfile.ZipFile(write_archive(tmp_path / "model.keras")) as archive:
        archive.extractall(tmp_path / "blobs")
    for folder in ("other/1", "snapshots/1"):
        (tmp_path / folder).mkdir(parents=True)
        for file in (tmp_path / "blobs").iterdir():
            (tmp_path / folder / file.name).symlink_to(file)
    tfcy.load(tmp_path / "snapshots/1").close()
    with invalid("leads out of its folder"):
        tfcy.load(tmp_path / "other/1")


def test_a_compressed_archive_may_expand_only_so_far(tmp_path):
    path = write_archive(tmp_path / "model.keras", compression=zipfile.ZIP_DEFLATED)
    with tfcy.load(path) as model:
        np.testing.assert_allclose(model(first_input=X)["second"], y_of(X), atol=1e-5)
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("assets/large", b"")
        archive.getinfo("assets/large").file_size = 1 << 30
    with damaged("would expand to.*limit is 100 times"):
        tfcy.load(path)


def test_pickled_weights_are_refused(tmp_path):
    members = {"model.weights.h5": None, "model.weights.npz": b""}
    with pytest.raises(errors.UnimplementedError, match="unpickles nothing"):
        tfcy.load(write_archive(tmp_path / "model.keras", members))


def _doubling(depth):
    """Describe a small file whose model calls 2**depth layers."""
    inner = layer("Activation", "inner", activation="linear", trainable=True)
    for level in range(depth):
        calls = [[["x", 0, 0]], [["inner", 0, 0]]]
        inner = network({"inner": (inner, calls)}, ["inner", 2 if level else 1, 0])
    return inner


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("[" * 100_000, "nested more than 100 deep"),
        ('{"a":' * 200 + "1" + "}" * 200, "nested more than 100 deep"),
        (json.dumps(two_layers())[:-9], "truncated, or is not JSON"),
        (json.dumps(two_layers(batch_input_shape=[None, -3])), "has the shape"),
        (
            json.dumps(network({"a": (layer("Add", "a"), [[["a", 0, 0]]])}, ["a", 0, 0])),
            "own result",
        ),
        (json.dumps(network({}, ["absent", 0, 0])), "'absent' that it does not have"),
    ],
    ids=range(6),
)
def test_a_malformed_architecture(tmp_path, text, words):
    with damaged(words):
        tfcy.load(write_archive(tmp_path / "model.keras", {"config.json": text}))


def test_nested_models_may_make_only_so_many_calls(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_CALLS", 500)
    members = {"config.json": json.dumps(_doubling(28))}
    with damaged("limit of 500 calls"):
        tfcy.load(write_archive(tmp_path / "model.keras", members))


def test_a_truncated_file(tmp_path, h5):
    for path in (h5, write_archive(tmp_path / "model.keras")):
        data = path.read_bytes()
        for size in range(10, len(data), len(data) // 20):
            path.write_bytes(data[:size])
            with damaged("truncated or corrupt"):
                tfcy.load(path)


def test_a_changed_weight_fails_an_archives_checksum(tmp_path):
    path, bias = write_archive(tmp_path / "model.keras"), WEIGHTS["first"][1]
    path.write_bytes(path.read_bytes().replace(bias.tobytes(), (-bias).tobytes()))
    with damaged("does not match its checksum"):
        tfcy.load(path)


def test_damage_on_which_hdf5_would_crash_or_hang(tmp_path, h5):
    data = h5.read_bytes()
    entry = data.index(b"GCOL") + 16
    (tmp_path / "heap.h5").write_bytes(data[:entry] + bytes(16) + data[entry + 16 :])
    (tmp_path / "type.h5").write_bytes(data.replace(b"\x19\x01\0\0\x10", b"\x19\x0f\0\0\x10"))
    run_python(
        """
        import sys

        for path in sys.argv[1:]:
            with pytest.raises(tfcy.errors.DataLossError, match="truncated or corrupt"):
                tfcy.load(path)
        """,
        tmp_path / "heap.h5",
        tmp_path / "type.h5",
        timeout=30,
    )


def test_changed_bytes_give_a_model_or_an_error(tmp_path, h5):
    run_python(
        """
        import contextlib, pathlib, random, sys

        chance = random.Random(0)
        for path in map(pathlib.Path, sys.argv[1:]):
            whole = path.read_bytes()
            for _ in range(150):
                data = bytearray(whole)
                data[chance.choice(np.flatnonzero(data))] ^= 1 << chance.randrange(8)
                path.write_bytes(data)
                with contextlib.suppress(tfcy.errors.OpError):
                    tfcy.load(path).close()
        """,
        h5,
        write_archive(tmp_path / "model.keras"),
    )


def _slots(value):
    for key in value if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from _slots(value[key])


def test_changed_values_give_a_model_or_an_error(tmp_path):
    chance = random.Random(0)
    values = [None, -1, 2**70, 0.5, "x", [], {}, [[1]], {"class_name": "__tuple__"}, True]
    for _ in range(300):
        description = network({"inner": (two_layers(), [[["x", 0, 0, {}]]])}, ["inner", 1, 0])
        container, key = chance.choice(list(_slots(description)))
        container[key] = chance.choice(values)
        weights = {"inner": [*WEIGHTS["first"], *WEIGHTS["second"]]}
        with suppress(errors.OpError):
            tfcy.load(write_h5(tmp_path / "model.h5", description, weights)).close()
