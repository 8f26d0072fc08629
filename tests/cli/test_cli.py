"""The `tfcy` command."""

import json
import os
import pickle
import pty
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pydot
import pytest
from click.testing import CliRunner

import tfcy
from tests.support import (
    DIGITS,
    assert_same,
    const,
    op,
    placeholder,
    run_python,
    shared_model,
    write_graph,
)
from tfcy import protos
from tfcy.cli import arrays, main

IMAGES = np.random.default_rng(0).integers(0, 16, (7, 8, 8))
QUICK = "--seconds", "0.01", "--json"


@pytest.fixture(autouse=True)
def _in_a_folder_with_images(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("images.npy", IMAGES)


def command(*arguments, stdin=None, status=0):
    result = CliRunner().invoke(main, list(map(str, arguments)), stdin, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.stderr if status else result.stdout


def printed(*arguments, **options):
    return json.loads(command(*arguments, **options))


def one_op_model(op_type, dtype=np.float32, shape=None, **attrs):
    y = op(op_type, placeholder(tfcy.Graph(), dtype, shape), name="y", **attrs)
    return write_graph(y.graph, Path())


def test_info_as_a_script_and_as_a_module():
    for program in ([Path(sys.executable).with_name("tfcy")], [sys.executable, "-m", "tfcy"]):
        done = subprocess.run([*program, "info"], capture_output=True, text=True, check=True)
        assert tfcy.runtime_info().path in done.stdout
        assert (done.stderr, "/device:CPU:0" in done.stdout) == ("", True)
    assert printed("info", "--json")["version"] == tfcy.runtime_info().version


def test_info_shows_the_instruction_set(monkeypatch):
    monkeypatch.setenv("TFCY_ISA", "baseline")
    assert printed("info", "--json")["isa"] == "baseline"
    assert "instruction set baseline" in " ".join(command("info").split())


def test_bench_takes_and_names_a_back_end():
    for given, expected in (("auto", "compiled"), ("tensorflow", "tensorflow")):
        report = printed("bench", DIGITS, "--backend", given, "--seconds", "0.01", "--json")
        assert report["backend"] == expected


def test_inspect(oracle):
    text = " ".join(command("inspect", DIGITS).split())
    for words in ("Tags: serve", "input image float32 (None, 8, 8)", "MatMul 2", "kernels: none"):
        assert words in text
    [graph] = printed("inspect", DIGITS, "--json")["graphs"]
    assert graph["signatures"]["serving_default"]["outputs"]["digit"]["dtype"] == "int64"
    assert [64, 10] in [variable["shape"] for variable in graph["variables"]]
    assert len(printed("inspect", oracle / "tagged", "--json")["graphs"]) == 3
    [graph] = printed("inspect", oracle / "composites", "--json")["graphs"]
    words = graph["signatures"]["serving_default"]["outputs"]["words"]
    assert (words["kind"], words["dtype"], words["shape"]) == ("ragged", "string", [None, None])
    assert "output  loop" in command("inspect", oracle / "switches.pb")


def test_inspect_and_bench_show_the_regions_and_the_profile(oracle):
    assert "compiled into" not in command("inspect", DIGITS)
    assert "compiled into" in command("inspect", DIGITS, "--explain")
    for arguments in (["inspect", DIGITS, "--profile"], ["bench", DIGITS, "--seconds", "0.01"]):
        assert re.search(r"compiled into.*% +compiled +MatMul", command(*arguments), re.DOTALL)
    [graph] = printed("inspect", DIGITS, "--profile", "--json")["graphs"]
    assert graph["signatures"]["serving_default"]["profile"][0]["seconds"] > 0
    assert "Tags: serve" in command("inspect", oracle / "tagged", "--profile")


def test_inspect_finds_what_is_missing_inside_functions():
    model = protos.SavedModel.FromString((DIGITS / "saved_model.pb").read_bytes())
    replacements = {"Softmax": "NoSuchOp", "Relu": "BoostedTreesBucketize"}
    for function in model.meta_graphs[0].graph_def.library.function:
        for node in function.node_def:
            node.op = replacements.get(node.op, node.op)
    Path("saved_model.pb").write_bytes(model.SerializeToString())
    [graph] = printed("inspect", ".", "--json")["graphs"]
    assert [*graph["missing_ops"], *graph["missing_kernels"]] == list(replacements.values())


def test_a_models_names_stay_text():
    name = 'a"]; b [label="\\N\x1b[2J\n\\'
    nodes = [{"name": name, "op": name}, {"name": "y", "op": "NoOp", "input": [f"^{name}"]}]
    Path("model.pbtxt").write_text(str(protos.GraphDef(node=nodes)))
    for arguments in (["inspect"], ["inspect", "--json"], ["inspect", "--dot"]):
        assert "\x1b" not in command(*arguments, "model.pbtxt")
    [drawing] = pydot.graph_from_dot_data(command("inspect", "--dot", "model.pbtxt"))
    assert [node.get_name() for node in drawing.get_nodes()] == ["node", "n_0", "n_1"]
    assert len(drawing.get_edges()) == 1


def test_the_drawing_shows_function_bodies(oracle):
    [drawing] = pydot.graph_from_dot_data(command("inspect", "--dot", oracle / "compiled"))
    labels = [node.get_label() for box in drawing.get_subgraphs() for node in box.get_nodes()]
    assert any(label.endswith('AddV2"') for label in labels)


LISTS = IMAGES.tolist()
INPUT_FORMS = {
    "npy": lambda file: np.save(file, np.asfortranarray(IMAGES, ">f8")),
    "npz": lambda file: np.savez_compressed(file, image=IMAGES),
    "unnamed npz": lambda file: np.savez(file, IMAGES),
    "list": lambda file: file.write(json.dumps(LISTS).encode("utf-8-sig")),
    "columns": lambda file: file.write(json.dumps({"image": LISTS}).encode("utf-16")),
    "rows": lambda file: file.write(json.dumps([{"image": row} for row in LISTS]).encode()),
    "instances": lambda file: file.write(json.dumps({"instances": LISTS}).encode()),
    "lines": lambda file: file.writelines(f'{{"image": {row}}}\r\n'.encode() for row in LISTS),
}


@pytest.mark.parametrize("form", INPUT_FORMS)
def test_run_reads_every_form(form):
    with Path("in=put é").open("wb") as file:
        INPUT_FORMS[form](file)
    expected = tfcy.load(DIGITS)(IMAGES)
    command("run", DIGITS, "in=put é", "--batch-size", 3, "-o", "out.npz")
    with np.load("out.npz") as written:
        assert_same(dict(written), expected, atol=1e-6)
    piped = printed("run", DIGITS, "-", stdin=Path("in=put é").read_bytes())
    assert piped == {key: value.tolist() for key, value in expected.items()}


def test_run_with_names_strings_and_a_scalar(oracle):
    Path("words.json").write_text('["one", {"b64": "/w=="}, "two"]')
    np.save("scale.npy", 0)
    arguments = "run", oracle / "tables", "words=words.json", "scale=scale.npy", "-b", 2
    result = printed(*arguments, "--select", "upper", "--select", "vectors")
    assert result == {"upper": ["ONE", {"b64": "/w=="}, "TWO"], "vectors": [[0, 0]] * 3}
    assert "output 'file' has no batch dimension" in command(*arguments, status=1)
    assert printed(*arguments[:-2])["file"] == "zero\none\ntwo\n"


def test_run_with_sparse_and_ragged_values(oracle):
    inner = {"values": [1, 2], "row_splits": [0, 2]}
    sparse = {"indices": [[0, 1]], "values": [5], "dense_shape": [1, 3]}
    document = {"sparse": sparse, "ragged": {"values": inner, "row_splits": [0, 1]}, "text": ["a"]}
    command("run", oracle / "composites", "-", "-o", "out.npz", stdin=json.dumps(document))
    with np.load("out.npz") as written:
        assert written["words.values"].tolist() == [b"a"]
        np.savez(
            "in.npz",
            **{k.replace("doubled", "ragged"): written[k] for k in written if "doubled" in k},
        )
    result = printed("run", oracle / "composites", "in.npz", "--select", "doubled")
    assert result["doubled"] == {"values": {**inner, "values": [4, 8]}, "row_splits": [0, 1]}


def test_run_feeds_a_fixed_batch_size_row_by_row():
    model = one_op_model("Neg", shape=[1, 8, 8])
    assert printed("run", model, "images.npy") == {"y": (-IMAGES).tolist()}


@pytest.mark.parametrize("max_bytes", [0, 1791, 1792])
def test_a_large_result_waits_in_a_file(monkeypatch, max_bytes):
    monkeypatch.setattr(arrays, "_MAX_BYTES_IN_MEMORY", max_bytes)
    signature = tfcy.load(one_op_model("Neg", shape=[None, 8, 8])).default_signature
    result = arrays.run_in_batches(signature, {"x": IMAGES}, 2)["y"]
    assert result.tolist() == (-IMAGES).tolist()
    assert isinstance(result.base, np.memmap) == (result.nbytes > max_bytes)


def test_a_single_line_is_a_row_in_a_jsonl_file():
    Path("row.jsonl").write_text('{"x": [1, 2]}\n')
    assert printed("run", one_op_model("Neg", shape=[None, 2]), "row.jsonl") == {"y": [[-1, -2]]}


def test_json_keeps_every_float():
    values = np.random.default_rng(0).integers(0, 2**32, (70_000, 2), np.uint32).view(np.float32)
    model = one_op_model("Identity")
    result = printed("run", model, "-", stdin=json.dumps(values.tolist()))
    np.testing.assert_array_equal(np.float32(result["y"]), values)


def test_run_keeps_large_inputs_and_outputs_out_of_memory():
    np.lib.format.open_memmap("large.npy", "w+", np.float32, (50_000, 1000))[-1, -1] = 2
    code = """
        import resource, sys
        from tfcy.cli import main
        model, source, target = sys.argv[1:]
        tfcy.load(model)([1])
        used = int(Path("/proc/self/statm").read_text().split()[5]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_DATA, (used + (120 << 20),) * 2)
        main(["run", model, source, "-o", target])
    """
    paths = one_op_model("Neg"), "large.npy", "out.npz"
    run_python(code, *(Path(path).absolute() for path in paths))
    with np.load("out.npz") as written:
        assert written["y"].sum() == -2


def test_run_reports_a_spill_file_without_room():
    np.lib.format.open_memmap("large.npy", "w+", np.float32, (50_000, 1000))
    code = """
        from tfcy.cli import main
        resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20,) * 2)
        with pytest.raises(SystemExit):
            main(["run", *sys.argv[1:3], "-o", sys.argv[3]])
    """
    paths = one_op_model("Neg"), "large.npy", "out.npz"
    done = run_python(code, *(Path(path).absolute() for path in paths))
    assert "too large" in done.stderr
    assert not Path("out.npz").exists()


def test_run_does_not_split_rows_that_mix():
    x = placeholder(graph := tfcy.Graph(), shape=[None])
    op("Cumsum", x, const(graph, 0, "i4"), name="y")
    np.save("x.npy", np.ones(5000, np.float32))
    command("run", write_graph(graph, Path()), "x.npy", "-o", "out.npz")
    with np.load("out.npz") as written:
        assert written["y"].tolist() == list(range(1, 5001))


def test_a_terminal_gets_a_progress_bar():
    ours, theirs = pty.openpty()
    arguments = "run", DIGITS, "images.npy", "-b", "2", "-o", "out.json"
    subprocess.run([sys.executable, "-m", "tfcy", *arguments], stderr=theirs, check=True)
    assert b"7/7" in os.read(ours, 1 << 16)
    os.close(ours), os.close(theirs)


def test_a_failure_leaves_the_old_output():
    x = placeholder(graph := tfcy.Graph(), shape=[None])
    op("CheckNumerics", op("Mul", x, const(graph, 2)), message="bad")
    Path("out.json").write_text("old")
    arguments = "run", write_graph(graph, Path()), "-", "-b", 2, "-o", "out.json"
    assert "rows 2 to 3" in command(*arguments, stdin="[1, 2, NaN, 4]", status=1)
    assert Path("out.json").read_text() == "old"
    assert len(list(Path().iterdir())) == 3


class Trap:
    def __reduce__(self):
        return Path.touch, (Path("unpickled"),)


@pytest.mark.parametrize(
    ("arguments", "stdin", "words"),
    [
        (["run", "absent"], None, "no file or folder"),
        (["inspect", "images.npy"], None, "is a NumPy array"),
        (["run", DIGITS], None, "missing input 'image'"),
        (["run", DIGITS, "absent.npy"], None, "absent.npy: No such file"),
        (["run", DIGITS, "typo=images.npy"], None, "unknown input 'typo'"),
        (["run", DIGITS, "images.npy", "image=images.npy"], None, "given twice"),
        (["run", DIGITS, "images.npy", "-s", "typo"], None, "no signature 'typo'"),
        (["run", DIGITS, "images.npy", "--tags", "a,b"], None, "its tag sets are ['serve']"),
        (["run", DIGITS, "images.npy", "-o", "absent/out.npz"], None, "out.npz: No such file"),
        (["run", DIGITS, "objects.npy"], None, "unpickling"),
        (["run", DIGITS, "objects.npz"], None, "unpickling"),
        (["run", DIGITS, "-"], pickle.dumps(Trap()), "is a pickle"),
        (["run", DIGITS, "-"], b"\x93NUMPY\x01\0\x05\0{'de", "truncated or damaged"),
        (["run", DIGITS, "-"], b"PK\x03\x04", "truncated or damaged"),
        (["run", DIGITS, "-"], "1,2,3", "invalid JSON"),
        (["run", DIGITS, "-"], "[" * 100_000, "nested too deeply"),
        (["run", DIGITS, "-"], '{"image": 1, "image": 2}', "appears twice"),
        (["run", DIGITS, "-"], "[[1, 2], [3]]", "input 'image'"),
        (["run", DIGITS, "-"], "[1, true]", "got true or false"),
        (["run", DIGITS, "-"], "[1, null]", "row 1 is null"),
        (["run", DIGITS, "-"], '["1"]', "input 'image': expected dtype float32, got strings"),
        (["run", DIGITS, "-"], '{"signature_name": "a", "inputs": 1}', "--signature 'a'"),
        (["run", DIGITS, "-"], '[{"image": 1}, {"imag": 1}]', "row 1 has 'imag'"),
        (["bench", DIGITS, "--shape", "typo=1"], None, "the inputs are 'image'"),
        (["info", "--op-library", "absent.so"], None, "does not exist"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_a_mistake_gets_one_line(arguments, stdin, words):
    np.save("objects.npy", np.array([Trap()]))
    np.savez("objects.npz", image=np.array([Trap()]))
    [line] = command(*arguments, stdin=stdin, status=1).splitlines()
    assert words in line
    assert not Path("unpickled").exists()


def test_bench_by_batch_size_and_threads():
    report = printed("bench", DIGITS, "images.npy", "-b", "1,20", "-t", "1,2", *QUICK)
    settings = [(r["batch_size"], r["threads"], r["bytes_copied"]) for r in report["results"]]
    assert settings == [(1, 1, 256), (1, 2, 256), (20, 1, 5120), (20, 2, 5120)]
    for figure in (result["tfcy"] for result in report["results"]):
        assert 0 < figure["p50_us"] <= figure["p90_us"] <= figure["p99_us"]
    assert "`--backend tensorflow` times them" in report["executors_skipped"]
    report = printed("bench", DIGITS, "--backend=tensorflow", *QUICK)
    assert list(report["executors_p50_us"]) == ["single", "inline", "pool"]
    assert "Best: " in command("bench", DIGITS, "--backend=tensorflow", *QUICK[:2])


@pytest.mark.parametrize("name", ["composites", "tables", "switches.pb"])
def test_bench_makes_up_inputs(oracle, name):
    report = printed("bench", oracle / name, "--backend=tensorflow", *QUICK)
    assert report["best_executor"] in report["executors_p50_us"]


def test_bench_writes_a_trace():
    command("bench", DIGITS, "--trace", "trace.json", *QUICK)
    events = json.loads(Path("trace.json").read_text())["traceEvents"]
    assert sum("MatMul" in event["name"] and event["dur"] > 0 for event in events) == 2


@pytest.mark.parametrize("model", [lambda: DIGITS, lambda: shared_model("counter") / "model"])
@pytest.mark.slow
def test_bench_beside_tensorflow(model):
    signature = next(iter(tfcy.load(model()).signatures))
    report = printed("bench", model(), "-s", signature, "--compare", *QUICK)
    assert all(result["tensorflow"]["calls_per_second"] > 0 for result in report["results"])
