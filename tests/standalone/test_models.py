"""A model that compiles whole is loaded, called and copied without TensorFlow."""

import json

import pytest

from tests.standalone.processes import run_without_tensorflow
from tests.support import run_python, shared_model


@pytest.mark.parametrize("name", ["cppflow_multi", "tfnet_lstm", "face_mask", "fsrcnn"])
def test_other_peoples_models_give_tensorflows_results_at_first_sight_and_again(name):
    assert json.loads((shared_model(name) / "ref.json").read_text())["calls"]
    code = """
        from tests.models.test_reference_models import check_calls
        for options in ({}, {}, {"freeze": True}):
            assert check_calls(sys.argv[1], **options) == {"compiled"}
    """
    run_without_tensorflow(code, name)


def test_a_signature_can_be_explained_profiled_narrowed_and_pickled():
    run_without_tensorflow("""
        import pickle
        held_out = np.load(DIGITS.parent / "held_out.npz")
        for _ in range(2):
            model = tfcy.load(DIGITS, timeout=30, intra_op_threads=2)
            signature, x = model.default_signature, held_out["images"]
            assert np.mean(model(x)["digit"] == held_out["labels"]) > 0.9
            assert (signature.backend, signature.executor) == ("compiled", "pool")
            assert signature.outputs["probabilities"].shape == (None, 10)
            assert "requests can be merged" in signature.explain()
            assert {op.op_type for op in signature.profile(x)} >= {"MatMul", "Softmax"}
            assert signature.profile(x[:0]) == []
            assert_same(signature.select("digit")(x), {"digit": model(x)["digit"]})
            assert_same(pickle.loads(pickle.dumps(model))(x), model(x))
            model.close()
            for rows in (x, x[:0]):
                with pytest.raises(tfcy.errors.FailedPreconditionError, match="closed"):
                    model(rows)
    """)


def test_a_frozen_graph_gets_its_shapes_and_answers_rare_and_bad_calls(tmp_path):
    code = r"""
        from tests.standalone.graphs import check_lookup, lookup_graph, lookup_weights
        path = lookup_graph().write(Path(sys.argv[1], "graph.pb"))
        for _ in range(2):
            signature = tfcy.load(path).default_signature
            assert signature.outputs == {"y": tfcy.TensorSpec([None, 70])}
            check_lookup(signature)
            assert_same(signature([]), {"y": np.zeros((0, 70), "f4")})
            with invalid(r"GatherV2 \('rows'\).* = 500 is not in \[0, 500\)"):
                signature([1, 500])
            with invalid("item 1 of the batch.*-1 is not in"):
                signature.run_batch([[1], [-1], [2]], merge=True)
            rows = signature.select("rows")
            assert rows.outputs["rows"].shape == (None, 300)
            assert_same(rows([7])["rows"], lookup_weights()[0][[7]])
    """
    run_without_tensorflow(code, tmp_path)


def test_variables_take_the_values_that_the_main_op_computes(tmp_path):
    code = """
        from tests.standalone.graphs import variable_graph, write_with_main_op
        graph = variable_graph()
        graph.op("main", "NoOp", "^set_a", "^set_b")
        model = tfcy.load(write_with_main_op(graph, Path(sys.argv[1]), "main"))
        assert model([[1, 10]])["y"].tolist() == [[4, 32]]
    """
    run_without_tensorflow(code, tmp_path)


def test_a_call_that_is_interrupted_while_the_graph_is_read_does_no_harm():
    run_without_tensorflow("""
        model = [tfcy.load(DIGITS) for _ in range(2)][1]

        def interrupt(frame, event, _):
            if frame.f_code.co_name == "_adapt":  # by now, the file's bytes have been parsed
                raise KeyboardInterrupt

        sys.settrace(interrupt)
        with pytest.raises(KeyboardInterrupt):
            model(images(0))
        sys.settrace(None)
        assert model(images(0))["digit"].shape == (0,)
    """)


def test_the_feeds_in_a_traceback_stay_valid(tmp_path):
    code = """
        from tests.standalone.graphs import lookup_graph
        model = tfcy.load(lookup_graph().write(Path(sys.argv[1], "graph.pb")))
        kept = []

        def keep_feeds(frame, event, _):
            if frame.f_code.co_name == "__call__":
                kept.extend(frame.f_locals.get("feeds", ()))

        sys.settrace(keep_feeds)
        for dtype in ("i4", "i8"):
            with invalid("777 is not in") as caught:
                model(np.full(3_000_000, 777, dtype))
            assert "executor" not in str(caught.value)
        sys.settrace(None)
        del caught
        model(np.zeros(10_000, "i8"))
        assert [set(feed.tolist()) for feed in kept] == [{777}, {777}]
    """
    run_without_tensorflow(code, tmp_path)


def test_top_k_of_nan_is_answered(tmp_path):
    code = """
        from tests.standalone.graphs import Frozen
        graph = Frozen()
        x, k = graph.input("x", "f4", [None, 3]), graph.constant("k", np.int32(3))
        graph.op("top", "TopKV2", x, k, T="f4")
        model = tfcy.load(graph.write(Path(sys.argv[1], "graph.pb")))
        outputs = model([[1, 3, 2], [1, np.nan, 2]])
        assert outputs["top:1"][0].tolist() == [1, 2, 0]
        assert sorted(outputs["top:1"][1]) == [0, 1, 2]
    """
    run_without_tensorflow(code, tmp_path)


@pytest.mark.parametrize("change", ["cut", "overwrite", "delete"])
def test_a_loaded_model_does_not_notice_what_happens_to_its_files(tmp_path, change):
    code = """
        import shutil
        x = images(5)
        for name in ("first_sight", "seen"):
            folder = shutil.copytree(DIGITS, Path(sys.argv[1], name))
            model = tfcy.load(folder)
            expected = model(x)
            for file in filter(Path.is_file, list(folder.rglob("*"))):
                if sys.argv[2] == "delete":
                    file.unlink()
                    continue
                with file.open("r+b") as stream:
                    stream.truncate(0) if sys.argv[2] == "cut" else stream.write(bytes(20_000))
            assert_same(model(x), expected)
            assert model(x[:0])["digit"].shape == (0,)
            assert_same(model.default_signature.select("digit")(x)["digit"], expected["digit"])
    """
    run_without_tensorflow(code, tmp_path, change)


def test_a_damaged_checkpoint_is_refused_even_if_the_model_has_been_seen(tmp_path):
    code = """
        import shutil
        folder = shutil.copytree(DIGITS, Path(sys.argv[1], "model"))
        tfcy.load(folder)
        data = next(folder.glob("variables/*.data*"))
        whole = data.read_bytes()
        for damaged in (whole[:100] + b"?" + whole[101:], whole[:1000]):
            data.write_bytes(damaged)
            with pytest.raises(tfcy.errors.DataLossError, match="cannot restore.*corrupt"):
                tfcy.load(folder)
        data.unlink()
        with pytest.raises(tfcy.errors.NotFoundError, match="variables.data"):
            tfcy.load(folder)
    """
    run_without_tensorflow(code, tmp_path)


def test_a_frozen_copy_has_its_batch_normalization_folded(tmp_path):
    code = """
        from tests.standalone.graphs import Frozen
        graph, random = Frozen(), np.random.default_rng(0)
        x = graph.input("x", "f4", [None, 9, 9, 16])
        kernel = graph.constant("kernel", random.random((3, 3, 16, 32), np.float32))
        strides, padding = {"list": {"i": [1] * 4}}, {"s": b"SAME"}
        graph.op("conv", "Conv2D", x, kernel, T="f4", strides=strides, padding=padding)
        variance, offset = (graph.constant(name, random.random(32, np.float32)) for name in "ab")
        graph.op("scaled", "Mul", "conv", graph.op("scale", "Rsqrt", variance, T="f4"), T="f4")
        graph.op("y", "Relu", graph.op("shifted", "AddV2", "scaled", offset, T="f4"), T="f4")
        model = tfcy.load(graph.write(Path(sys.argv[1], "graph.pb")))
        model.write_frozen(path := Path(sys.argv[1], "frozen.pb"))
        written = tfcy.protos.GraphDef.FromString(path.read_bytes())
        assert not {node.op for node in written.node} & {"Mul", "Rsqrt"}
        x = random.random((2, 9, 9, 16), np.float32)
        assert_same(tfcy.load(path)(x), model(x), rtol=1e-4, atol=1e-4)
    """
    run_without_tensorflow(code, tmp_path)


def test_models_can_be_composed(tmp_path):
    code = """
        from tests.standalone.graphs import Frozen
        graph = Frozen()
        x, shape = graph.input("x", "f4", [None, 64]), graph.constant("to", np.int32([-1, 8, 8]))
        graph.op("square", "Reshape", x, shape, T="f4")
        digits = tfcy.load(DIGITS)
        joined = tfcy.compose(tfcy.load(graph.write(Path(sys.argv[1], "graph.pb"))), digits)
        expected = digits(images(4))
        digits.close()
        assert_same(joined(images(4).reshape(4, 64)), expected)
    """
    run_without_tensorflow(code, tmp_path)


def test_what_needs_tensorflow_says_so_and_how_to_install_it(tmp_path):
    code = """
        from tests.standalone.graphs import Frozen, variable_graph, write_with_main_op
        # Where TensorFlow is installed, take its folder off the path once tfcy has all it needs.
        import fastcrc, google.protobuf
        sys.path[:] = [x for x in sys.path if not Path(x, "tensorflow").is_dir()]

        def needs(words):
            pattern = f"{words}.* needs TensorFlow.*pip install"
            return pytest.raises(tfcy.errors.NotFoundError, match=pattern)

        graph = Frozen()
        graph.op("text", "DebugGradientIdentity", graph.input("x", "f4", [None]), T="f4")
        path = graph.write(Path(sys.argv[1], "graph.pb"))
        with needs(r"DebugGradientIdentity is not covered \\('text'\\)"):
            tfcy.load(path)
        with pytest.raises(tfcy.errors.UnimplementedError, match="DebugGradientIdentity"):
            tfcy.load(path, backend="compiled")
        with needs("backend='tensorflow'"):
            tfcy.load(DIGITS, backend="tensorflow")
        model = tfcy.load(DIGITS)
        for name in ("graph", "session"):
            with needs("graph or session"):
                getattr(model, name)
        with needs("tfcy.Graph"):
            tfcy.Graph()
        model.write_frozen(path)
        assert_same(tfcy.load(path)(floats(2, 8, 8)), model(floats(2, 8, 8)), rtol=1e-5)

        graph.op("bad", "Neg", "x", T="i4")
        del graph.graph_def.node[1]
        with invalid("'bad'.*int32"):
            tfcy.load(graph.write(path))

        # Only TensorFlow can tell whether an assignment in a branch is made.
        graph = variable_graph()
        graph.op("branch", "Switch", "threes", graph.constant("never", np.bool_(False)), T="f4")
        graph.op("taken", "Identity", "branch:1", T="f4")
        graph.op("dead", "AssignVariableOp", "b", "threes", "^taken", "^set_b", dtype="f4")
        graph.op("main", "NoOp", "^set_a", "^dead")
        with needs("Switch.* sets the model up"):
            tfcy.load(write_with_main_op(graph, path.parent, "main"))

        half = tfcy.load(shared_model("half_plus_two_cpu") / "model")
        assert half([[2.0]])["y"].tolist() == [[3.0]]
        with invalid("Feature: x is required"):
            half.signatures["regress_x_to_y"]([b""])
    """
    shared_model("half_plus_two_cpu")
    run_python(code, tmp_path, env={"TFCY_LIBRARY": None, "CONDA_PREFIX": None})


def test_inputs_without_a_rank_run_in_the_kernels_in_any_usual_one(tmp_path):
    code = """
        from tests.standalone.graphs import Frozen
        graph = Frozen()
        graph.op("y", "Sub", graph.input("a", "f4", None), graph.input("b", "f4", None), T="f4")
        signature = tfcy.load(graph.write(Path(sys.argv[1], "graph.pb"))).default_signature
        assert signature.outputs["y"].shape is None
        for first, second in [((), ()), ((3,), ()), ((2, 3), (3,)), ((1, 3), (4, 2, 5, 1))]:
            a, b = np.asarray(floats(*first)), np.asarray(floats(*second) * 3)
            assert_same(signature(a=a, b=b), {"y": np.asarray(a - b)})
            assert signature.profile(a=a, b=b)
        a = floats(1, 2, 1, 2, 3)
        assert_same(signature(a=a, b=2), {"y": a - 2})
        with invalid("Incompatible shapes"):
            signature(a=floats(2), b=floats(3))
    """
    run_without_tensorflow(code, tmp_path)
