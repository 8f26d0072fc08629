"""The server needs no TensorFlow for what compiles whole, and its workers share their weights."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import tfcy
from tests.serving.support import (
    PREDICT,
    copy_shared,
    is_running,
    predict_request,
    serving,
    workers_of,
)
from tests.standalone import sharing
from tests.standalone.graphs import lookup_graph, lookup_weights
from tests.standalone.processes import images
from tests.standalone.sharing import maps_tensorflow, own_megabytes, write_dense_model
from tests.support import DIGITS, wait_for
from tests.tables.formats.writing import write_records
from tfcy._tensorflow import locate
from tfcy._values import tensor_protos
from tfcy.serving import messages


def write_two_signatures(folder):
    """Write the lookup model, and beside it a signature with an op that tfcy does not compile."""
    graph = lookup_graph()
    graph.op("z", "Neg", graph.input("x", "f4", [None]), T="f4")
    graph.op("passed", "DebugGradientIdentity", "ids", T="i4")
    graph.op("text", "AsString", "passed", T="i4")
    meta = {"meta_info_def": {"tags": ["serve"]}, "graph_def": graph.graph_def}
    model = tfcy.protos.SavedModel(meta_graphs=[meta])
    names = {"serving_default": ("x", "z"), "lookup": ("ids", "y"), "text": ("ids", "text")}
    for name, (fed, fetched) in names.items():
        signature = model.meta_graphs[0].signature_def[name]
        signature.inputs[fed].name, signature.outputs[fetched].name = f"{fed}:0", f"{fetched}:0"
    (folder / "saved_model.pb").write_bytes(model.SerializeToString())
    return folder


def all_listen(count):
    return lambda client: client.log().count("REST on") == count and client.raw("/healthz")


def weight_file_bytes(client):
    descriptors = Path(f"/proc/{client.process.pid}/fd").iterdir()
    [file] = [path for path in descriptors if "tfcy-weights" in str(path.readlink())]
    return file.stat().st_blocks * 512


def test_every_protocol_and_a_new_version(tmp_path):
    x = images(3)
    expected = tfcy.load(DIGITS)(x)["digit"].tolist()
    (tmp_path / "1").symlink_to(DIGITS)
    flags = "--enable_batching", "--file_system_poll_wait_seconds=0.05"
    with serving(tmp_path, *flags) as client:
        assert client.ok(PREDICT, {"inputs": x.tolist()})["outputs"]["digit"] == expected
        request = predict_request(image=x)
        request.output_filter.append("digit")
        assert list(client.predict(request).outputs["digit"].int64_val) == expected
        tensor = {"name": "image", "shape": x.shape, "datatype": "FP32", "data": x.tolist()}
        answer = client.ok("/v2/models/default/infer", {"inputs": [tensor]})
        assert answer["outputs"][0]["data"] == expected
        assert "probabilities" in str(client.ok("/v1/models/default/metadata"))
        assert client.ok("/v2/models/default")["inputs"][0]["shape"] == [-1, 8, 8]
        assert client.figure(":tensorflow:serving:request_count") >= 2

        for version, name in ((2, "wrong"), (3, "image")):
            extra = tmp_path / "new" / "assets.extra"
            extra.mkdir(parents=True)
            for path in DIGITS.iterdir():
                (extra.parent / path.name).symlink_to(path)
            log = messages.PredictionLog(predict_log={"request": predict_request(**{name: x})})
            write_records(extra / "tf_serving_warmup_requests", [log.SerializeToString()])
            extra.parent.rename(tmp_path / str(version))
            client.wait_for_states({2: "END"} if version == 2 else {1: "END", 3: "AVAILABLE"})
        assert "record 0" in client.log()
        assert not maps_tensorflow(client.process.pid)


@pytest.mark.parametrize("workers", [1, 2])
def test_only_the_signature_that_needs_tensorflow_loads_it_or_fails(tmp_path, workers):
    table, matrix = lookup_weights()
    arguments = write_two_signatures(tmp_path), f"--workers={workers}"
    with serving(*arguments, is_up=all_listen(workers)) as client:
        processes = [client.process.pid, *workers_of(client)]

        def check_the_others():
            assert client.ok(PREDICT, {"instances": [2.0]}) == {"predictions": [-2]}
            answer = client.predict(predict_request(signature="lookup", ids=np.int32([7])))
            y = tensor_protos.decode(answer.outputs["y"])
            np.testing.assert_allclose(y, table[[7]] @ matrix * 2, rtol=1e-5)

        check_the_others()
        assert not any(map(maps_tensorflow, processes))
        with ThreadPoolExecutor(1) as thread:
            call = thread.submit(client.rest, PREDICT, {"signature_name": "text", "inputs": [7]})
            while not call.done():
                check_the_others()
        status, answer = call.result()
        if locate.is_installed():
            assert (status, answer) == (200, {"outputs": ["7"]})
        else:
            assert status == 501
            assert all(
                words in answer["error"] for words in ("DebugGradientIdentity", "pip install")
            )
        for _ in range(4):
            check_the_others()


def test_regress_needs_no_tensorflow(tmp_path):
    with serving(copy_shared("half_plus_two_tf2", tmp_path / "model")) as client:
        assert client.ok(PREDICT, {"instances": [4.0]}) == {"predictions": [4]}
        body = {"signature_name": "regress_x_to_y", "examples": [{"x": 2.0}]}
        assert client.ok("/v1/models/default:regress", body) == {"results": [3]}
        assert not maps_tensorflow(client.process.pid)


@pytest.mark.watches_memory
def test_workers_share_weights_after_a_crash_and_a_new_version(tmp_path):
    def add_version(number):
        (tmp_path / "new").mkdir()
        made = write_dense_model(tmp_path / "new" / "model.pb", seed=number)
        (tmp_path / "new").rename(tmp_path / str(number))
        return made

    def check(x, expected):
        for _ in range(10):
            y = client.ok(PREDICT, {"inputs": x.tolist()})["outputs"]
            np.testing.assert_allclose(y, expected, atol=1e-3)
        workers = list(filter(is_running, workers_of(client)))
        assert len(workers) == 2
        wait_for(lambda: weight_file_bytes(client) == sharing.WEIGHT_BYTES)
        assert max(map(own_megabytes, workers)) < 50

    first = add_version(1)
    flags = "--workers=2", "--file_system_poll_wait_seconds=0.05"
    with serving(tmp_path, *flags, is_up=all_listen(2)) as client:
        check(*first)
        os.kill(workers_of(client)[0], signal.SIGKILL)
        wait_for(lambda: all_listen(3)(client))
        check(*first)
        second = add_version(2)
        wait_for(lambda: client.log().count("serving version 2") == 2)
        check(*second)


@pytest.mark.slow
def test_a_worker_is_replaced_after_the_process_that_forks_them_is_killed():
    with serving(DIGITS, "--workers=2", is_up=all_listen(2)) as client:
        pid, workers = client.process.pid, workers_of(client)
        children = map(int, Path(f"/proc/{pid}/task/{pid}/children").read_text().split())
        [template] = set(children) - set(workers)
        for victim in (template, workers[0]):
            os.kill(victim, signal.SIGKILL)
        wait_for(lambda: all_listen(3)(client))
        assert client.states() == {1: "AVAILABLE"}
