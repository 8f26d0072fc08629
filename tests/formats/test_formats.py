"""`tfcy.load` recognises files by their content, wherever they are and however they were saved."""

import os
import shutil

import numpy as np
import onnx_ir
import pytest
from google.protobuf import text_format

import tfcy
from tests.support import (
    DIGITS,
    assert_same,
    const,
    invalid,
    op,
    oracle_cases,
    placeholder,
    write_graph,
)
from tfcy import TensorSpec, errors, protos

IMAGES = np.random.default_rng(0).random((3, 8, 8), np.float32) * 16
NEGATION = """
# A comment, with é.
node { name: "x" op: "Placeholder" attr { key: "dtype" value { type: DT_FLOAT } } }
node { name: "y" op: "Neg" input: "x" attr { key: "T" value { type: DT_FLOAT } } }  # another
"""


def assert_is_digits(path):
    assert_same(tfcy.load(path)(IMAGES), tfcy.load(DIGITS)(IMAGES))


@pytest.mark.parametrize("folder", ["plain", "a space", "café 模型", "run[1]", "a*b?", "100%s"])
def test_a_saved_model_in_any_folder(folder, tmp_path, monkeypatch):
    copy = shutil.copytree(DIGITS, tmp_path / folder)
    monkeypatch.chdir(tmp_path)
    for path in (copy, f"{folder}/", f"./{folder}/saved_model.pb", os.fsencode(folder)):
        assert_is_digits(path)
    assert tfcy.load_checkpoint(folder).keys() == tfcy.load_checkpoint(DIGITS).keys()


def test_assets_outlive_a_change_of_folder(oracle, tmp_path, monkeypatch):
    shutil.copytree(oracle / "tables", tmp_path / "é [1]")
    monkeypatch.chdir(tmp_path)
    model = tfcy.load("é [1]")
    monkeypatch.chdir("/")
    [(_, inputs, expected)] = oracle_cases(oracle, "tables")
    assert_same(model(inputs), expected)


def test_a_saved_model_in_text_form(tmp_path):
    copy = shutil.copytree(DIGITS, tmp_path / "model")
    message = protos.SavedModel.FromString((copy / "saved_model.pb").read_bytes())
    (copy / "saved_model.pb").unlink()
    (copy / "saved_model.pbtxt").write_text(text_format.MessageToString(message))
    assert_is_digits(copy)
    assert_is_digits(copy / "saved_model.pbtxt")


def test_the_latest_of_numbered_versions(oracle, tmp_path):
    shutil.copytree(oracle / "dense", tmp_path / "9")
    shutil.copytree(DIGITS, tmp_path / "00010")
    (tmp_path / "notes").mkdir()
    assert_is_digits(tmp_path)


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_text_graph_def_under_any_name(encoding, newline, tmp_path):
    (tmp_path / "graph.pb").write_text(NEGATION, encoding, newline=newline)
    assert tfcy.load(tmp_path / "graph.pb")(x=2) == {"y": -2}


def test_a_frozen_graph_gets_a_signature(tmp_path):
    x = placeholder(graph := tfcy.Graph(), shape=[None, 2], name="in/x")
    gain = op("PlaceholderWithDefault", const(graph, 3), name="gain", shape=[])
    placeholder(graph, name="unused")
    op("TopKV2", op("Mul", x, gain), const(graph, 1, np.int32), name="top")
    signature = tfcy.load(write_graph(graph, tmp_path)).default_signature
    assert signature.inputs == {"gain": TensorSpec(()), "in/x": TensorSpec((None, 2))}
    assert signature([[1, 2]]) == {"top": 6, "top:1": 1}
    assert signature({"in/x": [[1, 2]]}, gain=-1) == {"top": -1, "top:1": 0}


def test_loops_and_branches_give_only_their_results(oracle):
    assert tfcy.load(oracle / "switches.pb")(x=2.5) == {"branch": 6.25, "loop": 3}


@pytest.mark.parametrize("freeze", [False, True])
@pytest.mark.parametrize("name", ["", "model.ckpt-2", "model.ckpt-2.meta"])
def test_a_training_checkpoint(oracle, tmp_path, name, freeze):
    moved = shutil.copytree(oracle / "training", tmp_path / "moved")
    [(_, inputs, expected)] = oracle_cases(oracle, "training")
    signature = tfcy.load(moved / name, freeze=freeze).default_signature
    assert list(signature.inputs) == ["label", "x"]  # its final result is the loss
    assert_same(signature.select("y")(inputs["x"])["y"], expected["y"], rtol=1e-5)


@pytest.mark.parametrize("name", ["", "run[2]-2"])
def test_one_meta_file_serves_later_checkpoints(oracle, tmp_path, name):
    for file in (oracle / "training").glob("model.ckpt-*"):
        shutil.copy(file, tmp_path / file.name.replace("model.ckpt", "run[2]"))
    (tmp_path / "run[2]-2.meta").unlink()
    (tmp_path / "checkpoint").write_text('model_checkpoint_path: "/elsewhere/run[2]-2"')
    [(_, _, expected)] = oracle_cases(oracle, "training")
    assert_same(tfcy.load(tmp_path / name).session.run("bias:0"), expected["bias"])


@pytest.mark.parametrize("pattern", ["assets/*", "variables/*.index", "variables/*.data-*"])
def test_a_git_lfs_pointer_inside_a_saved_model(oracle, tmp_path, pattern):
    [file] = shutil.copytree(oracle / "tables", tmp_path / "model").glob(pattern)
    file.write_text("version https://git-lfs.github.com/spec/v1\n")
    with invalid(f"{file.name}' is a Git LFS pointer"):
        tfcy.load(tmp_path / "model")


def test_a_variable_that_the_saver_left_out_fails_at_load(oracle):
    with pytest.raises(errors.FailedPreconditionError, match="'b', which its saver does not"):
        tfcy.load(oracle / "half_saved")  # of its tag sets, the empty one


def test_variables_without_values_fail_at_load(oracle, tmp_path):
    meta = shutil.copy(oracle / "training" / "model.ckpt-2.meta", tmp_path)
    with pytest.raises(errors.NotFoundError, match=r"model\.ckpt-2\.index' is missing"):
        tfcy.load(meta)
    with pytest.raises(errors.FailedPreconditionError, match=r"not frozen.*'bias'"):
        tfcy.load(write_graph(tfcy.Graph.load(meta), tmp_path))


def onnx_bytes(_):
    graph = onnx_ir.Graph([], [], nodes=[], name="empty", opset_imports={"": 20})
    return onnx_ir.to_proto(onnx_ir.Model(graph, ir_version=10)).SerializeToString()


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (lambda made: (made / "model.tflite").read_bytes(), "TensorFlow Lite.*LiteRT"),
        (onnx_bytes, "ONNX model.*ONNX Runtime"),
        (lambda _: b"version https://git-lfs.github.com/spec/v1\noid sha256:0", "git lfs pull"),
        (lambda _: b"", "is empty"),
        (lambda _: (DIGITS / "saved_model.pb").read_bytes()[:5000], "truncated"),
        (lambda made: (made / "switches.pb").read_bytes()[:-20], "truncated"),
        (lambda _: NEGATION[:100].encode(), "text form, but truncated"),
        (lambda _: b"<html>Not found</html>", "is text, but no GraphDef.*<html>"),
        (lambda _: (DIGITS / "variables" / "variables.index").read_bytes(), "checkpoint's index"),
    ],
)
def test_other_files_say_what_they_are(oracle, tmp_path, content, words):
    (tmp_path / "saved_model.pb").write_bytes(content(oracle))
    with pytest.raises(errors.OpError, match=rf"saved_model\.pb.*{words}"):
        tfcy.load(tmp_path)


@pytest.mark.parametrize("kind", ["zip", "tar", "gztar", "bztar", "xztar"])
def test_an_archive_must_be_unpacked(kind, tmp_path):
    with invalid("archive. Unpack it"):
        tfcy.load(shutil.make_archive(tmp_path / "model", kind, DIGITS))


def test_paths_that_hold_no_model(tmp_path):
    with pytest.raises(errors.NotFoundError, match="no file or folder"):
        tfcy.load(tmp_path / "absent")
    with pytest.raises(errors.NotFoundError, match=r"holds no saved_model\.pb"):
        tfcy.load(tmp_path)
    with invalid("not a model itself; load one of 'model'"):
        tfcy.load(DIGITS.parent)
    with pytest.raises(errors.NotFoundError, match="~no such user"):
        tfcy.load("~no such user/model")
    with invalid("expected a path, got NoneType"):
        tfcy.load(None)
