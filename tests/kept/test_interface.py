"""A program that follows the manual keeps working, unless the changelog has its upgrade step.

`python tools/public_api.py` records additions, and the breaks that have such a step.
"""

import json
import re

import grpc
import numpy as np
import pytest

import tfcy
from tests.serving.support import adder, serving
from tests.support import ROOT, write_graph
from tools import public_api
from tools.public_api import lacking


def test_the_interface_is_the_recorded_one():
    kept, current = json.loads(public_api.INTERFACE.read_text()), public_api.interface()
    assert lacking(current, kept) == {}, "undo this break, or give CHANGELOG.md its upgrade step"
    assert lacking(kept, current) == {}, "record what is new with tools/public_api.py"


@pytest.mark.parametrize(
    "changed",
    [
        None,
        lambda size, dtype=np.float32: 0,
        lambda dtype=np.float32, shape=None: 0,
        lambda shape, dtype=np.float64: 0,
        lambda shape, /, dtype=np.float32: 0,
        lambda shape, *, dtype=np.float32: 0,
        lambda shape, dtype=np.float32, *, order: 0,
    ],
)
def test_each_kind_of_break_is_noticed(monkeypatch, changed):
    kept = json.loads(public_api.INTERFACE.read_text())
    monkeypatch.setattr(tfcy, "zeros", lambda shape=(), dtype=np.float32, order="C": 0)
    monkeypatch.setattr(tfcy, "empty", changed)
    assert list(lacking(public_api.interface(), kept)) == ["tfcy.empty"]


@pytest.mark.parametrize(
    ("changelog", "still_broken"),
    [
        ("## New\n### Upgrading\n- For `tfcy.a` and `tfcy.b`, do this.", []),
        ("## New\n### Upgrading\n- For `tfcy.a`, do this.\n### Fixed\n- `tfcy.b`", ["tfcy.b"]),
        ("## New\n## Old\n### Upgrading\n- `tfcy.a`, `tfcy.b`", ["tfcy.a", "tfcy.b"]),
    ],
)
def test_a_break_is_recorded_only_with_its_upgrade_step(changelog, still_broken):
    kept, current = {"tfcy.a": ["size=1"], "tfcy.b": []}, {"tfcy.a": ["size=2"]}
    record = public_api.updated(kept, current, f"# Changelog\n{changelog}")
    assert list(lacking(current, record)) == still_broken


def test_the_cython_declarations_stay():
    declared = re.findall(r"^ *(cp?def .*)", (ROOT / "tfcy" / "native.pxd").read_text(), re.M)
    assert declared[:9] == [  # in this order, which compiled modules rely on
        "cdef class Call:",
        "cdef void* _state",
        "cdef object _plan",
        "cdef readonly tuple inputs",
        "cdef void* input(self, int i) noexcept nogil",
        "cdef bint run(self) noexcept nogil",
        "cdef const void* output(self, int i) noexcept nogil",
        "cdef size_t output_bytes(self, int i) noexcept nogil",
        "cpdef object result(self)",
    ]


def test_every_route_stays(tmp_path):
    (tmp_path / "1").mkdir()
    write_graph(adder(1), tmp_path / "1")
    config = tmp_path / "config"
    config.write_text(
        "model_config_list { config { name: 'm' base_path: '.' version_labels {key: 'a' value: 1}}}"
    )
    with serving(f"--model_config_file={config}") as client:
        for path in ("/healthz", "/readyz", "/monitoring/prometheus/metrics"):
            assert client.raw(path)[0] == 200
        for model in ("/v1/models/m", "/v1/models/m/versions/1", "/v1/models/m/labels/a"):
            assert "model_version_status" in client.ok(model)
            assert "metadata" in client.ok(f"{model}/metadata")
            assert client.ok(f"{model}:predict", {"instances": [1]}) == {"predictions": [2]}
            assert client.ok(f"{model}:predict", {"inputs": {"x": [1]}}) == {"outputs": [2]}
            for method in ("classify", "regress"):
                answer = client.rest(f"{model}:{method}", {"examples": [{}]})[1]
                assert f"cannot {method}" in answer["error"]
        predictions = "Predict", "Classify", "Regress", "MultiInference", "GetModelMetadata"
        for method in (
            *(f"PredictionService/{name}" for name in predictions),
            *("ModelService/GetModelStatus", "ModelService/HandleReloadConfigRequest"),
        ):
            with pytest.raises(grpc.RpcError, match="the bytes are no"):
                client.call(method, b"\xff", "PredictResponse")
        for model in ("/v2/models/m", "/v2/models/m/versions/1"):
            assert "inputs" in client.ok(model)
            assert client.ok(f"{model}/ready")["ready"]
            x = {"name": "x", "datatype": "FP32", "shape": [1], "data": [1]}
            assert client.ok(f"{model}/infer", {"inputs": [x]})["outputs"][0]["data"] == [2]
            assert "max_batch_size" in client.ok(f"{model}/config")
            assert "model_stats" in client.ok(f"{model}/stats")
        for path in ("/v2", "/v2/health/live", "/v2/health/ready", "/v2/models/stats"):
            assert client.ok(path)
        assert client.ok("/v2/repository/index", b"")
        service = "/inference.GRPCInferenceService"
        for method in (
            *("ServerLive", "ServerReady", "ServerMetadata", "ModelReady", "ModelMetadata"),
            *("ModelInfer", "ModelConfig", "ModelStatistics", "RepositoryIndex"),
        ):
            with pytest.raises(grpc.RpcError, match="the bytes are no"):
                client.channel.unary_unary(f"{service}/{method}")(b"\xff")
        [answer] = client.channel.stream_stream(f"{service}/ModelStreamInfer")(iter([b"\xff"]))
        assert b"the bytes are no" in answer
