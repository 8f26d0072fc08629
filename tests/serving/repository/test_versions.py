"""Versions and configurations that change while the server runs."""

import json
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import numpy as np
import pytest
from google.protobuf import text_format

import tfcy
from tests.serving.support import PREDICT, add_version, predict_request, serving, write_config
from tests.support import DIGITS, op, placeholder, wait_for
from tfcy import errors
from tfcy.serving import ModelServer, messages

pytestmark = pytest.mark.slow

QUICKLY = "--file_system_poll_wait_seconds=0.02"
ZERO = {"inputs": [0]}


@pytest.mark.parametrize("flags", [["--executor=pool"], ["--enable_batching"], ["--workers=2"]])
def test_twenty_swaps_under_load_lose_no_request(tmp_path, flags):
    add_version(tmp_path, 1)
    workers = 2 if "--workers=2" in flags else 1
    done = threading.Event()

    def over_rest(x):
        seen = []
        with client.connect() as connection:
            while not done.is_set():
                connection.request("POST", PREDICT, json.dumps({"instances": [x]}))
                seen.append(json.load(connection.getresponse())["predictions"][0] - x)
        return seen

    def over_grpc(x):
        seen = []
        while not done.is_set():
            answer = client.predict(predict_request(x=np.float32([x])))
            seen.append(answer.outputs["y"].float_val[0] - x)
            assert seen[-1] == answer.model_spec.version.value
        return seen

    with serving(*flags, tmp_path, QUICKLY) as client, ThreadPoolExecutor(4) as pool:
        loads = [pool.submit(load, 1000 * i) for i, load in enumerate([over_rest, over_grpc] * 2)]
        threads = Path(f"/proc/{client.process.pid}/task")
        try:
            for version in range(2, 22):
                add_version(tmp_path, version)
                client.wait_for_states({version: "AVAILABLE", version - 1: "END"})
                wait_for(lambda: client.log().count(f"serving version {version} ") == workers)  # noqa: B023
                if version == 5:
                    early = len(list(threads.iterdir()))
        finally:
            done.set()
        for seen in (load.result() for load in loads):
            assert seen == sorted(seen)  # a connection stays with its worker
            assert set(seen) <= set(range(1, 22))
            assert len(set(seen)) > 10
        assert len(list(threads.iterdir())) < early + 10


def test_a_half_copied_version_waits_until_it_is_whole(tmp_path):
    with serving(tmp_path, QUICKLY) as client:
        assert client.rest("/readyz")[0] == 503
        add_version(tmp_path, 1)
        client.wait_for_states({1: "AVAILABLE"})
        assert client.rest("/readyz")[0] == 200

        new = shutil.copytree(DIGITS, tmp_path / "copying")
        [weights] = new.glob("variables/*.data-*")
        whole = weights.read_bytes()
        weights.write_bytes(whole[:100])
        new.rename(tmp_path / "2")
        client.wait_for_states({1: "AVAILABLE", 2: "END"})
        status = client.ok("/v1/models/default")["model_version_status"][0]["status"]
        assert (status["error_code"], "truncated" in status["error_message"]) == ("DATA_LOSS", True)
        assert client.ok(PREDICT, ZERO) == {"outputs": [1]}

        (tmp_path / "2" / weights.relative_to(new)).write_bytes(whole)
        client.wait_for_states({1: "END", 2: "AVAILABLE"})
        shutil.rmtree(tmp_path / "2")  # which rolls back
        client.wait_for_states({1: "AVAILABLE", 2: "END"})
        shutil.rmtree(tmp_path)
        wait_for(lambda: "stays as it is" in client.log())
        assert client.ok(PREDICT, ZERO) == {"outputs": [1]}


def test_a_version_that_cannot_run_does_not_take_over(tmp_path):
    add_version(tmp_path, 1)
    x = placeholder(graph := tfcy.Graph(), np.float16, [None, None])
    op("MatrixSquareRoot", x, name="y")  # which has kernels, but none for this dtype
    add_version(tmp_path, 2, graph)
    with serving(tmp_path) as client:
        assert client.states() == {1: "AVAILABLE", 2: "END"}
        assert "No OpKernel" in client.log()


def test_an_unchanged_version_is_retried_too(tmp_path):
    add_version(tmp_path, 1)
    (tmp_path / "2").mkdir()
    with serving(tmp_path, QUICKLY, "--load_retry_interval_micros=1000") as client:
        wait_for(lambda: client.log().count("cannot load version 2") > 2)
        assert client.ok(PREDICT, ZERO) == {"outputs": [1]}


def test_policies_labels_and_a_changing_config_file(tmp_path):
    for version in (1, 2, 10):
        add_version(tmp_path / "m", version)
    (tmp_path / "m" / "notes").mkdir()

    def configure(policy, label, **others):
        default = f"base_path: 'm' model_version_policy {{ {policy} }}"
        default += f"version_labels {{ key: 'stable' value: {label} }}"
        return write_config(tmp_path / "config", default=default, **others)

    def answer(choice=""):
        return client.ok(f"/v1/models/default{choice}:predict", ZERO)["outputs"][0]

    config = configure("latest { num_versions: 2 }", 2)
    flags = f"--model_config_file={config}", "--model_config_file_poll_wait_seconds=0.02"
    with serving(*flags) as client:
        assert client.states() == {10: "AVAILABLE", 2: "AVAILABLE"}
        assert (answer(), answer("/versions/2"), answer("/labels/stable")) == (10, 2, 2)

        configure("all {}", 1, other="base_path: 'm'")
        client.wait_for_states({10: "AVAILABLE"}, "other")
        assert answer("/labels/stable") == 1

        configure("specific { versions: 2 }", 1)
        wait_for(lambda: "which is not available" in client.log())
        config.write_text("model_config_list { con")
        wait_for(lambda: "not a ModelServerConfig" in client.log())
        assert (answer(), answer("/labels/stable")) == (10, 1)

        configure("specific { versions: 2 }", 2)
        client.wait_for_states({10: "END", 2: "AVAILABLE", 1: "END"})
        assert answer() == 2
        assert client.rest("/v1/models/other:predict", ZERO)[0] == 404


def test_reloading_over_grpc(tmp_path):
    add_version(tmp_path / "a", 1), add_version(tmp_path / "b", 2)

    def reload(**paths):
        file = write_config(
            tmp_path / "config", **{k: f"base_path: '{p}'" for k, p in paths.items()}
        )
        request = messages.ReloadConfigRequest()
        text_format.Parse(file.read_text(), request.config)
        return client.call(
            "ModelService/HandleReloadConfigRequest", request, "ReloadConfigResponse"
        )

    with serving(tmp_path / "a", "--allow_config_reload") as client:
        with pytest.raises(grpc.RpcError, match="NOT_FOUND"):
            reload(default=tmp_path / "b", other=tmp_path / "missing")
        assert client.ok(PREDICT, ZERO) == {"outputs": [1]}
        assert reload(default=tmp_path / "b").status.error_code == 0
        assert client.ok(PREDICT, ZERO) == {"outputs": [2]}


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("base_path: 'missing'", "cannot read.*missing"),
        ("base_path: 'broken'", "version 1 of model 'm'.*is empty"),
        ("base_path: 'gs://bucket/m'", "local folder"),
        ("", "base_path"),
        ("base_path: 'm' model_platform: 'pytorch'", "model_platform"),
        ("base_path: 'm' logging_config {}", "logging_config"),
        ("base_path: 'm' colour: 1", "colour"),
        ("base_path: 'm' model_version_policy { specific { versions: 9 } }", "no version"),
        ("base_path: 'm' version_labels { key: 'new' value: 9 }", "'new' is for version 9"),
        ("base_path: 'm' } config { name: 'm' base_path: 'm'", "twice"),
    ],
)
def test_bad_configurations(tmp_path, text, words):
    add_version(tmp_path / "m", 1)
    (add_version(tmp_path / "broken", 1) / "graph.pb").write_bytes(b"")
    with pytest.raises(errors.OpError, match=words):
        ModelServer(config_file=write_config(tmp_path / "config", m=text))


def test_what_is_missing_is_awaited_and_a_label_waits_for_its_version(tmp_path):
    def configure(label):
        text = "base_path: 'm' model_version_policy { specific { versions: [1, 2] } }"
        text += f"version_labels {{ key: 'stable' value: {label} }}"
        return write_config(tmp_path / "config", **{"team/ranker": text})

    def ask():
        return client.rest("/v1/models/team%2Franker/labels/stable:predict", ZERO)

    flags = f"--model_config_file={configure(1)}", "--model_config_file_poll_wait_seconds=0.02"
    with serving(*flags, QUICKLY, "--allow_version_labels_for_unavailable_models") as client:
        assert client.rest("/readyz")[0] == 503
        add_version(tmp_path / "m", 1)
        wait_for(lambda: ask() == (200, {"outputs": [1]}))
        configure(2)
        wait_for(lambda: "which is not available" in client.log())
        assert ask() == (200, {"outputs": [1]})
        add_version(tmp_path / "m", 2)
        wait_for(lambda: ask() == (200, {"outputs": [2]}))


def test_the_limit_on_retries(tmp_path):
    add_version(tmp_path, 1)
    (tmp_path / "2").mkdir()
    flags = "--load_retry_interval_micros=-1", "--max_num_load_retries=2"
    with serving(tmp_path, QUICKLY, *flags) as client:
        wait_for(lambda: client.log().count("cannot load version 2") == 3)
        add_version(tmp_path, 3)
        client.wait_for_states({3: "AVAILABLE"})
        assert client.log().count("cannot load version 2") == 3
