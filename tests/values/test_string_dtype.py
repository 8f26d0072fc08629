"""NumPy's `StringDType`, which NumPy 1 lacks."""

import numpy as np
import pytest

import tfcy
from tests.support import invalid, op, placeholder, unary, write_graph

each_marker = pytest.mark.parametrize("missing", [None, np.nan, "N/A"])


def strings(values, missing):
    return np.array(values, np.dtypes.StringDType(na_object=missing))


def test_it_can_be_fed():
    for value in (np.array(["é\0", "xy"], "T"), strings(["é\0", "xy"], None)):
        assert unary(dtype="string")(value).tolist() == [b"\xc3\xa9\0", b"xy"]
        assert tfcy.Tensor(value).numpy().tolist() == [b"\xc3\xa9\0", b"xy"]


@each_marker
def test_a_missing_string_is_a_null(missing, tmp_path):
    op("Identity", placeholder(graph := tfcy.Graph(), "string", [None, 1]), name="y")
    path, column = write_graph(graph, tmp_path), strings([["a"], [missing]], missing)
    for value in (column, list(column), column[:, 0]):
        for call in (unary(dtype="string"), tfcy.Tensor, lambda x: tfcy.Predictor(path)({"x": x})):
            with invalid("row 1 is null.*`fill`.*`on_error"):
                call(value)
        assert tfcy.Predictor(path, fill={"x": "b"})({"x": value})["y"].tolist() == [[b"a"], [b"b"]]
