import numpy as np
import pytest

import tfcy
from tests.serving.support import add_version, copy_shared, serving, write_config
from tests.support import DIGITS, const, op, placeholder


def _echo(dtype, output="y"):
    x = placeholder(graph := tfcy.Graph(), dtype)
    op("Identity", x, name=output)
    return graph


def _pair():
    a = placeholder(graph := tfcy.Graph(), np.int32, [None, 2], "a")
    b = placeholder(graph, "string", [None], "b")
    op("Neg", a, name="negated")
    op("Identity", b, name="text")
    op("Identity", b, name="text_bytes")
    return graph


def _total():
    x = placeholder(graph := tfcy.Graph(), shape=[None])
    op("Sum", x, const(graph, 0, np.int32), name="total")
    return graph


@pytest.fixture(scope="package")
def server(tmp_path_factory):
    """One server with small models of several kinds."""
    folder = tmp_path_factory.mktemp("models")
    graphs = {name: _echo(name) for name in ("float32", "int64", "bool", "string", "float16")}
    graphs.update(pair=_pair(), total=_total(), default=None)
    for name, graph in graphs.items():
        add_version(folder / name, 1, graph)
    models = {name: f"base_path: '{name}'" for name in graphs}
    config = write_config(folder / "config", digits=f"base_path: '{DIGITS}'", **models)
    limits = ["--max_body_bytes=4000000", "--max_output_filters=2"]
    with serving(f"--model_config_file={config}", *limits) as client:
        yield client


@pytest.fixture(scope="package")
def half_plus_two(tmp_path_factory):
    folder = tmp_path_factory.mktemp("half_plus_two")
    names = {"default": "cpu", "gpu": "gpu", "tf2": "tf2"}
    for name, kind in names.items():
        copy_shared(f"half_plus_two_{kind}", folder / name / "00000123")
    rest = "model_platform: 'tensorflow' version_labels { key: 'stable' value: 123 }"
    config = write_config(folder / "config", **{k: f"base_path: '{k}' {rest}" for k in names})
    with serving("--model_config_file", config) as client:
        yield client
