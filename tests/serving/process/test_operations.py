"""Flags, TLS, logs, metrics, health, workers and shutting down."""

import http.client
import json
import os
import re
import shutil
import signal
import socket
import ssl
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import granian.log
import grpc
import numpy as np
import pytest
import trustme
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)

import tfcy
from tests.serving.support import (
    GRPC_PREDICT,
    PREDICT,
    add_version,
    is_running,
    predict_request,
    serving,
    spinning,
    workers_of,
    write_config,
)
from tests.support import ROOT, wait_for
from tfcy.serving import ModelServer, Options, config, messages, metrics
from tfcy.serving.process import launch
from tfcy.serving.protocols import workarounds

pytestmark = pytest.mark.slow

ONE = {"inputs": [1]}
THEIRS = ":tensorflow:serving:"
NO_PROXY = [("grpc.enable_http_proxy", 0)]
REQUEST = predict_request(x=np.float32([1])).SerializeToString()


def health(client, service=""):
    request = health_pb2.HealthCheckRequest(service=service)
    answer = health_pb2_grpc.HealthStub(client.channel).Check(request, timeout=60)
    return answer.ServingStatus.Name(answer.status)


def test_a_launch_line_for_tensorflow_serving(tmp_path):
    add_version(tmp_path / "m", 1)
    (tmp_path / "session").write_text("intra_op_parallelism_threads: 1")
    flags = f"""
        --model_base_path={tmp_path}/m --rest_api_num_threads=16 --flush_filesystem_caches=false
        --grpc_channel_arguments=grpc.max_receive_message_length=500,grpc.keepalive_time_ms=30000
        --tensorflow_session_config_file={tmp_path}/session --per_process_gpu_memory_fraction=0.5
        --use_alts_credentials=false --platform_config_file= --batching_parameters_file=
        --grpc_socket_path={tmp_path}/s --rest_api_enable_cors_support
        --enable_grpc_healthcheck_service
    """
    with serving(*flags.split()) as client, client.connect() as connection:
        assert len(re.findall(r"--\w+ changes no answer", client.log())) == 2
        with grpc.insecure_channel(f"unix:{tmp_path}/s", NO_PROXY) as channel:
            assert channel.unary_unary(GRPC_PREDICT)(REQUEST, 60)
        with pytest.raises(grpc.RpcError, match="larger than max"):
            client.predict(bytes(600))
        connection.request("OPTIONS", PREDICT)
        assert connection.getresponse().headers["access-control-allow-origin"] == "*"
        assert [health(client, name) for name in ("", "ModelService")] == ["SERVING"] * 2
        reflected = ProtoReflectionDescriptorDatabase(client.channel)
        services = reflected.get_services()
        assert len(services) == 5
        for name in services:
            assert reflected.FindFileContainingSymbol(name).service


def test_batching_files(tmp_path):
    (file := tmp_path / "parameters").write_text(
        "max_batch_size { value: 64 } allowed_batch_sizes: [8, 64] "
        "enable_large_batch_splitting { value: true } max_execution_batch_size { value: 16 }"
    )
    assert config.read_batching(file)["allowed_batch_sizes"] == [8, 16]
    file.rename(add_version(tmp_path / "a", 1) / "batching_params.pbtxt")
    add_version(tmp_path / "b", 1)
    models = write_config(
        tmp_path / "config", a="base_path: 'a'", b="base_path: 'b'", c="base_path: 'a'"
    )
    flags = "--enable_batching", "--enable_per_model_batching_parameters"
    own = "--model_flags=c --enable_batching=false --backend=tensorflow"
    with serving(f"--model_config_file={models}", *flags, own) as client:
        for name in "abc":
            assert (
                client.ok(f"/v1/models/{name}:predict", {"inputs": [0] * 40})["outputs"] == [1] * 40
            )
        assert [client.figure("tfcy_batch_size_count", model=name) for name in "abc"] == [3, 1, 1]


def test_batch_threads_are_shared_and_a_deadline_frees_one(tmp_path):
    (tmp_path / "batching").write_text("num_batch_threads { value: 1 }")
    flags = "--enable_batching", f"--batching_parameters_file={tmp_path}/batching"
    with serving(spinning(tmp_path / "m", "other"), *flags, "--rest_api_timeout_in_ms=0") as client:
        endless = predict_request(x=np.float32([1e6])).SerializeToString()
        call = client.channel.unary_unary(GRPC_PREDICT).future(endless, timeout=3)
        wait_for(lambda: client.figure("tfcy_batch_size_count") == 1)
        with pytest.raises(grpc.RpcError, match="DEADLINE_EXCEEDED"):
            client.predict(predict_request(signature="other", x=np.float32([0])), timeout=0.3)
        assert call.code().name == "DEADLINE_EXCEEDED"
        assert client.ok(PREDICT, {"signature_name": "other", "inputs": [0]}) == {"outputs": [0]}
        assert client.figure("tfcy_batch_size_count") == 2  # the late one never ran


def test_a_run_whose_time_depends_on_a_value_leaves_the_health_route_free(tmp_path):
    def work(x):
        side = tfcy.ops.cast(tfcy.ops.reduce_max(x), "int32")
        square = tfcy.ops.fill([side, side], 1.0) / x[0]
        return {"y": x * tfcy.ops.reduce_sum(square @ square @ square)}

    tfcy.save(tfcy.function(work, [tfcy.TensorSpec([None])]), tmp_path / "1")
    with serving(tmp_path) as client, ThreadPoolExecutor(1) as pool:
        running = pool.submit(client.ok, PREDICT, {"inputs": [2500]})
        wait_for(lambda: running.done() or client.figure("tfcy_pending_bytes"))
        assert (client.rest("/healthz")[0], running.done()) == (200, False)


def test_stalled_clients_lose_their_connections(tmp_path):
    add_version(tmp_path, 1)
    head = f"POST {PREDICT} HTTP/1.1\r\nContent-Length: %d\r\n\r\n".encode()
    with serving(tmp_path, "--rest_api_timeout_in_ms=500") as client, ExitStack() as stack:
        stalled = [
            (client.port, b""),
            *((client.rest_port, sent) for sent in (b"", head[:30], head % 9, head % 10**6 + b"{")),
        ]
        connections = [
            stack.enter_context(socket.create_connection(("127.0.0.1", port), 60))
            for port, _ in stalled
        ]
        for connection, (_, sent) in zip(connections, stalled, strict=True):
            connection.sendall(sent)
        for connection in connections:
            with suppress(ConnectionError):
                while connection.recv(4096):
                    pass
        assert client.figure("tfcy_request_seconds_count", code="DEADLINE_EXCEEDED") == 2
        assert client.figure("tfcy_pending_bytes") == 0


@pytest.fixture(scope="module")
def authority():
    return trustme.CA()


def grpc_code(client, authority, certificate=None):
    own = (
        (certificate.private_key_pem.bytes(), certificate.cert_chain_pems[0].bytes())
        if certificate
        else ()
    )
    credentials = grpc.ssl_channel_credentials(authority.cert_pem.bytes(), *own)
    with grpc.secure_channel(f"127.0.0.1:{client.port}", credentials, NO_PROXY) as channel:
        return channel.unary_unary(GRPC_PREDICT).future(REQUEST, 60).code().name


def test_tls_with_client_certificates_on_both_ports(tmp_path, authority):
    add_version(tmp_path / "m", 1)
    own, known = authority.issue_cert("127.0.0.1"), authority.issue_cert("client")
    pems = {
        "cert": own.cert_chain_pems[0],
        "key": own.private_key_pem,
        "client_ca": authority.cert_pem,
    }
    for name, pem in pems.items():
        pem.write_to_path(tmp_path / name)

    def rest_status(client, certificate):
        authority.configure_trust(context := ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT))
        if certificate:
            certificate.configure_cert(context)
        with closing(
            http.client.HTTPSConnection("127.0.0.1", client.rest_port, timeout=60, context=context)
        ) as connection:
            connection.request("POST", PREDICT, json.dumps(ONE))
            return connection.getresponse().status

    flags = [f"--tls_{name}_file={tmp_path / name}" for name in pems]
    with serving(tmp_path / "m", *flags, is_up=lambda client: rest_status(client, known)) as client:
        assert (rest_status(client, known), grpc_code(client, authority, known)) == (200, "OK")
        for other in (None, trustme.CA().issue_cert("client")):
            assert grpc_code(client, authority, other) == "UNAVAILABLE"
            with pytest.raises((ssl.SSLError, ConnectionError)):
                rest_status(client, other)


def listening_ports(pids):
    sockets = {str(fd.resolve().name) for pid in pids for fd in Path(f"/proc/{pid}/fd").iterdir()}
    tables = (Path("/proc/net", name).read_text() for name in ("tcp", "tcp6"))
    rows = [line.split() for table in tables for line in table.splitlines()]
    own = [row for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in sockets]
    return {int(row[1].rpartition(":")[2], 16) for row in own}


def image_command(base, name):
    entry_point = re.search("^ENTRYPOINT (.*)", (ROOT / "Dockerfile").read_text(), re.M)[1]
    programs = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    variables = [f"MODEL_BASE_PATH={base}", f"MODEL_NAME={name}", f"PATH={programs}"]
    return ["env", *variables, *json.loads(entry_point)]


@pytest.mark.parametrize(("workers", "asks_for_rest"), [(1, False), (2, False), (1, True)])
def test_an_ssl_config_is_for_grpc_and_opens_no_other_port(
    tmp_path, authority, workers, asks_for_rest
):
    add_version(tmp_path / "m", 1)
    own = authority.issue_cert("127.0.0.1")
    pems = {
        "server_key": own.private_key_pem,
        "server_cert": own.cert_chain_pems[0],
        "custom_ca": authority.cert_pem,
    }
    fields = {name: pem.bytes().decode() for name, pem in pems.items()}
    (tmp_path / "ssl").write_text(str(messages.SSLConfig(**fields, client_verify=True)))
    flags = "--host=127.0.0.1", "--model_name=default", f"--ssl_config_file={tmp_path}/ssl"
    with serving(
        *flags,
        f"--workers={workers}",
        f"--grpc_socket_path={tmp_path}/s",
        program=image_command(tmp_path, "m"),
        names_rest_port=asks_for_rest,
        is_up=lambda client: client.log().count("gRPC on") == workers,
    ) as client:
        assert grpc_code(client, authority, authority.issue_cert("client")) == "OK"
        assert grpc_code(client, authority) == "UNAVAILABLE"
        with grpc.insecure_channel(f"unix:{tmp_path}/s", NO_PROXY) as channel:
            assert channel.unary_unary(GRPC_PREDICT).future(REQUEST, 60).code().name != "OK"
        expected = {client.port, *[client.rest_port] * asks_for_rest}
        assert listening_ports([client.process.pid, *workers_of(client)]) == expected


@pytest.mark.parametrize("log_format", ["text", "json"])
def test_the_access_log_has_the_callers_ids_as_text(tmp_path, log_format):
    add_version(tmp_path, 1)
    trace, forged = "ab" * 16, 'a" status=500 \\'
    headers = {"x-request-id": forged, "traceparent": f"00-{trace}-{'c' * 16}-01"}
    with serving(tmp_path, "--access_log", f"--log_format={log_format}") as client:
        client.rest(PREDICT, ONE, headers)
        client.rest("/a%0Ab%1B")
        client.channel.unary_unary(GRPC_PREDICT)(REQUEST, 60, metadata=list(headers.items()))
        wait_for(lambda: client.log().count(trace) >= 2 and "001b" in client.log())
        lines = client.log().splitlines()
    if log_format == "text":
        assert all(re.match(r"\d{4}-", line) for line in lines)
        assert sum(f"request_id={json.dumps(forged)} " in line for line in lines) == 2
    else:
        entries = [entry for entry in map(json.loads, lines) if entry.get("trace_id") == trace]
        found = [(entry["status"], entry["request_id"], entry["version"]) for entry in entries]
        assert found == [(200, forged, 1), ("OK", forged, 1)]


def test_metrics_under_both_sets_of_names(half_plus_two):
    def figures():
        return [
            half_plus_two.figure(THEIRS + "request_count", model_name="default", status="OK"),
            half_plus_two.figure(
                THEIRS + "request_latency_count", API="regress", entrypoint="REST"
            ),
            half_plus_two.figure(
                THEIRS + "request_latency_count", API="Predict", entrypoint="GRPC"
            ),
            half_plus_two.figure(THEIRS + "runtime_latency_count", API="Regress", runtime="TF1"),
            half_plus_two.figure(THEIRS + "request_example_count_total", model="default"),
            half_plus_two.figure("tfcy_version_request_seconds_count", version="123"),
            half_plus_two.figure("tfcy_queue_seconds_count", model="default", version="123"),
        ]

    before = figures()
    half_plus_two.predict(REQUEST)
    body = {"signature_name": "regress_x_to_y", "examples": [{"x": 1.0}] * 3}
    half_plus_two.ok("/v1/models/default:regress", body)
    assert np.subtract(figures(), before).tolist() == [2, 1, 1, 1, 3, 2, 2]
    assert half_plus_two.figure(THEIRS + "model_warmup_latency_count", status="OK") == 3


@pytest.mark.parametrize("workers", [1, 2])
def test_on_sigterm_readiness_fails_first(tmp_path, workers):
    flags = (
        f"--workers={workers}",
        "--enable_grpc_healthcheck_service",
        "--shutdown_delay_seconds=2",
    )
    with serving(spinning(tmp_path), *flags) as client, ThreadPoolExecutor(2) as pool:
        watching = health_pb2_grpc.HealthStub(client.channel).Watch(health_pb2.HealthCheckRequest())
        assert next(watching).status == health_pb2.HealthCheckResponse.SERVING
        slow = pool.submit(client.ok, PREDICT, {"inputs": [3]})
        wait_for(lambda: client.figure("tfcy_batch_size_count") == 1)
        client.process.terminate()
        assert next(watching).status == health_pb2.HealthCheckResponse.NOT_SERVING
        wait_for(lambda: client.rest("/readyz")[0] == 503)
        assert client.ok(PREDICT, {"inputs": [0]}) == {"outputs": [0]}
        assert slow.result() == {"outputs": [3]}
        assert client.process.wait(60) == 0


def test_workers_share_the_ports_and_their_metrics_add_up(tmp_path):
    add_version(tmp_path / "a", 1), add_version(tmp_path / "b", 2)

    def over_grpc():
        options = [*NO_PROXY, ("grpc.use_local_subchannel_pool", 1)]
        with grpc.insecure_channel(f"127.0.0.1:{client.port}", options) as channel:
            answer = channel.unary_unary(GRPC_PREDICT)(REQUEST, 60)
        return messages.PredictResponse.FromString(answer).outputs["y"].float_val[0]

    def answers():
        return {x for _ in range(20) for x in (over_grpc(), *client.ok(PREDICT, ONE)["outputs"])}

    with serving(tmp_path / "a", "--workers=2", "--allow_config_reload", "--access_log") as client:
        wait_for(lambda: client.log().count("REST on") == 2)
        assert answers() == {2}
        for protocol in ("rest", "grpc"):
            served_by = re.findall(rf'\[(\d+)\] protocol="{protocol}"', client.log())
            assert set(map(int, served_by)) == set(workers_of(client))
        assert {client.figure(THEIRS + "request_count") for _ in range(4)} == {40}
        entry = {"name": "default", "base_path": str(tmp_path / "b")}
        request = messages.ReloadConfigRequest(config={"model_config_list": {"config": [entry]}})
        client.call("ModelService/HandleReloadConfigRequest", request, "ReloadConfigResponse")
        assert answers() == {3}
        client.metrics()
        shutil.rmtree(tmp_path / "a")  # A new worker must not need the model of the launch line.
        os.kill(workers_of(client)[0], signal.SIGKILL)
        wait_for(lambda: client.log().count("REST on") == 3)
        assert answers() == {3}  # the new worker has the new configuration too
        assert (client.figure(THEIRS + "request_count"), client.figure("tfcy_workers")) == (120, 2)


def test_killing_a_worker_fails_only_its_requests(tmp_path):
    def over_rest():
        with suppress(ConnectionError):
            return client.ok(PREDICT, {"inputs": [0.3]}) == {"outputs": [0.3]}
        return False

    def over_grpc():
        options = [*NO_PROXY, ("grpc.use_local_subchannel_pool", 1)]
        request = predict_request(x=np.float32([0.3])).SerializeToString()
        with grpc.insecure_channel(f"127.0.0.1:{client.port}", options) as channel:
            return channel.unary_unary(GRPC_PREDICT).future(request, 60).code().name == "OK"

    with (
        serving(spinning(tmp_path), "--workers=2", "--access_log") as client,
        ThreadPoolExecutor(24) as pool,
    ):
        wait_for(lambda: client.log().count("REST on") == 2)
        victim, survivor = workers_of(client)
        calls = [pool.submit(call) for call in [over_rest, over_grpc] * 12]
        wait_for(lambda: client.figure("tfcy_queued_requests") > 10)
        os.kill(victim, signal.SIGKILL)
        results = [call.result() for call in calls]
        wait_for(lambda: "is replaced" in client.log())
        own = re.findall(rf'\[{survivor}\].* call="(?:POST|Predict).* status=(\S+)', client.log())
        assert 0 < len(own) <= sum(results) < len(results)
        assert set(own) <= {"200", '"OK"'}
        assert over_rest()
        assert over_grpc()


def test_workers_end_with_the_main_process(tmp_path):
    add_version(tmp_path, 1)
    with serving(tmp_path, "--workers=2", status=-signal.SIGKILL) as client:
        wait_for(lambda: len(workers_of(client)) == 2)
        workers = workers_of(client)
        assert all(map(is_running, workers))
        client.process.kill()
        wait_for(lambda: not any(map(is_running, workers)))


def test_settings_for_a_model_that_is_not_configured_are_logged(tmp_path):
    add_version(tmp_path / "a", 1)
    models = write_config(tmp_path / "config", a="base_path: 'a'")
    flags = "--model_flags=a --max_queue=5", "--model_flags=typo --max_queue=5"
    with serving(f"--model_config_file={models}", *flags) as client:
        assert re.findall(r"WARNING.* model '(\w+)' has settings", client.log()) == ["typo"]


def test_the_metrics_do_not_grow_with_each_version(tmp_path, monkeypatch):
    monkeypatch.setattr(metrics, "_ENDED_VERSIONS_KEPT", 1)
    add_version(tmp_path, 1)
    sizes = []
    with ModelServer(tmp_path, options=Options(poll_interval=0)) as models:
        for version in (2, 3, 4):
            add_version(tmp_path, version)
            for _ in range(2):  # A new folder is loaded once it has stayed unchanged.
                models._repository.poll()
            for thread in models._repository._draining:
                thread.join()
            sizes.append(len(models._metrics.snapshot()))
    assert len(set(sizes)) == 1, sizes


def test_granian_still_logs_under_the_name_that_we_configure():
    assert list(workarounds.granian_log_config()["loggers"]) == [granian.log.logger.name]


def test_a_connection_is_told_from_a_listener():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        with socket.create_connection(("127.0.0.1", port), 60):
            assert not workarounds.has_connection_on(port)
            with listener.accept()[0]:
                assert workarounds.has_connection_on(port)


def test_each_worker_gets_its_share_of_the_quota_and_the_limits(monkeypatch):
    monkeypatch.setattr(launch, "visible_cpus", lambda: 64)
    monkeypatch.setattr(launch, "usable_cpus", lambda: 6)
    whole = Options(load_options={"inter_op_threads": 1}, batching={"workers": 4}, max_queue=10)
    share = launch.options_per_worker(whole, 2)
    assert share.load_options == {"intra_op_threads": 3, "inter_op_threads": 1}
    assert (share.batching, share.max_queue, share.max_pending_bytes) == (
        {"workers": 2},
        5,
        1 << 29,
    )


def test_the_images_start_command(tmp_path):
    add_version(tmp_path / "adder", 1)
    with serving("--host=127.0.0.1", program=image_command(tmp_path, "adder")) as client:
        assert client.ok("/v1/models/adder:predict", ONE) == {"outputs": [2]}


IN_A_NETWORK_OF_ITS_OWN = """
import fcntl, json, socket, struct, sys, grpc, http.client
from pathlib import Path
from tests.serving.support import serving

with socket.socket() as control:  # This brings up the loopback interface, which is the only one.
    fcntl.ioctl(control, 0x8914, struct.pack("16sH22x", b"lo", 1))
hosts = sys.argv[2:]
Path("/proc/sys/net/ipv6/bindv6only").write_text("1")
Path("/proc/sys/net/ipv6/conf/all/disable_ipv6").write_text(str(int("[::1]" not in hosts)))
with serving(program=json.loads(sys.argv[1])) as client:
    for host in hosts:
        connection = http.client.HTTPConnection(f"{host}:{client.rest_port}", timeout=60)
        connection.request("GET", "/readyz")
        assert connection.getresponse().status == 200
        with grpc.insecure_channel(f"{host}:{client.port}", [("grpc.enable_http_proxy", 0)]) as to:
            assert to.unary_unary("/inference.GRPCInferenceService/ServerLive")(b"", 60)
"""


@pytest.mark.parametrize("hosts", [["127.0.0.1", "[::1]"], ["127.0.0.1"]])
def test_the_image_listens_on_every_address_that_the_machine_has(tmp_path, hosts):
    apart = ["unshare", "--map-root-user", "--net"]
    check = [*apart, "test", "-w", "/proc/sys/net/ipv6/bindv6only"]
    if not shutil.which("unshare") or subprocess.run(check, capture_output=True).returncode:
        pytest.skip("it needs a network namespace with IPv6")
    add_version(tmp_path / "adder", 1)
    program = json.dumps(image_command(tmp_path, "adder"))
    command = [*apart, sys.executable, "-c", IN_A_NETWORK_OF_ITS_OWN, program, *hosts]
    subprocess.run(command, cwd=ROOT, check=True, timeout=120)


def test_the_image_keeps_a_signal_that_comes_before_its_handlers(tmp_path):
    add_version(tmp_path / "adder", 1)
    flags = "--host=127.0.0.1", "--rest_api_port=0", "--port=0", f"--grpc_socket_path={tmp_path}/s"
    with subprocess.Popen([*image_command(tmp_path, "adder"), *flags], cwd=ROOT) as process:
        try:
            wait_for(lambda: "python" in Path(f"/proc/{process.pid}/exe").resolve().name)
            process.terminate()
            assert process.wait(60) == 0
        finally:
            process.kill()
