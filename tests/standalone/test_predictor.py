"""A Predictor scores tables and files without TensorFlow."""

from tests.standalone.processes import run_without_tensorflow


def test_tables_in_memory_and_pickles():
    run_without_tensorflow("""
        import pickle, pandas as pd, pyarrow as pa
        x = images(600)
        expected = tfcy.load(DIGITS)(x)["digit"].tolist()
        predictor = tfcy.Predictor(DIGITS, outputs=["digit"], on_error="null", batch_size=100)
        assert predictor({"image": x})["digit"].tolist() == expected
        copy = pickle.loads(pickle.dumps(predictor))
        assert copy.score(pd.DataFrame({"image": list(x)}))["digit"].tolist() == expected
        scored = copy.score(pa.table({"image": [x[0].tolist(), None]}))
        assert scored["digit"].to_pylist() == [expected[0], None]
        assert "tfcy.session" not in sys.modules
    """)


def test_files_of_every_format(tmp_path):
    code = """
        import pyarrow as pa, pyarrow.parquet as pq
        from tests.standalone.graphs import lookup_graph
        from tests.tables.formats.writing import WRITERS
        os.chdir(sys.argv[1])
        model, ids = lookup_graph().write(Path("model.pb")), [3, 499, 500, 7]
        predictor = tfcy.Predictor(model, on_error="null")
        expected = tfcy.load(model)(np.int32([3, 499, 7]))["y"]
        for kind, write in WRITERS.items():
            write(pa.table({"ids": ids, "name": list("abcd")}), f"in.{kind}")
            assert predictor.score_files(f"in.{kind}", "out.parquet") == (4, 1)
            scored = pq.read_table("out.parquet").to_pydict()
            assert (scored["name"], scored["y"].pop(2)) == (list("abcd"), None)
            np.testing.assert_allclose(scored["y"], expected, rtol=1e-5)
    """
    run_without_tensorflow(code, tmp_path)
