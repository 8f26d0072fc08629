"""`tfcy serve`, which takes TensorFlow Serving's flags."""

from __future__ import annotations

import logging
import shlex
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

import tfcy
from tfcy._run.options import BACKENDS, EXECUTORS, SessionOptions
from tfcy._run.precisions import FULL, PRECISIONS
from tfcy.cli import options
from tfcy.cli.options import _Command

_log = logging.getLogger("tfcy.serving")
_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
_PORT, _COUNT, _SIZE = click.IntRange(0, 65535), click.IntRange(0), click.IntRange(1)
_SECONDS = click.FloatRange(0)
_LIMITS = (
    "max_body_bytes",
    "max_tensor_bytes",
    "max_pending_bytes",
    "max_queue",
    "max_output_filters",
)
# TensorFlow Serving's flags that change no answer, with their types.
_IGNORED = {
    "rest_api_num_threads": int,
    "grpc_max_threads": int,
    "num_load_threads": int,
    "num_unload_threads": int,
    "num_tflite_pools": int,
    "num_tflite_interpreters_per_pool": int,
    "flush_filesystem_caches": bool,
    "remove_unused_fields_from_bundle_metagraph": bool,
    "xla_cpu_compilation_enabled": bool,
    "xla_gpu_compilation_enabled": bool,
    "enable_profiler": bool,
    "skip_initialize_tpu": bool,
}
# Its flags that tfcy lacks, and that it would be misleading to ignore.
_REFUSED = {
    "use_alts_credentials": bool,
    "prefer_tflite_model": bool,
    "enable_signature_method_name_check": bool,
    "platform_config_file": str,
    "thread_pool_factory_config_file": str,
    "mixed_precision": str,
}
_PER_MODEL = (
    "backend",
    "executor",
    "freeze",
    "precision",
    "op_libraries",
    "saved_model_tags",
    "tensorflow_intra_op_parallelism",
    "tensorflow_inter_op_parallelism",
    "tensorflow_session_parallelism",
    "tensorflow_session_config_file",
    "enable_batching",
    "assume_independent",
    "batching_parameters_file",
    "enable_per_model_batching_parameters",
    "enable_model_warmup",
    "num_request_iterations_for_warmup",
    "max_queue",
    "max_output_filters",
)


class _Flags(click.Command):
    """A command that reads `--flag` as `--flag=true`, as TensorFlow Serving does."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        switches = {f"--{p.name}" for p in self.params if p.metavar == "[=BOOL]"}
        try:
            return super().parse_args(ctx, [f"{a}=true" if a in switches else a for a in args])
        except click.NoSuchOption as error:
            message = f"tfcy serve does not support the flag {error.option_name!r}."
            raise click.NoSuchOption(error.option_name, message, error.possibilities, ctx) from None


def _flag(name: str, kind: Any, default: object, text: str) -> Callable[[_Command], _Command]:
    metavar = "[=BOOL]" if kind is bool else None
    return click.option(
        f"--{name}", type=kind, default=default, metavar=metavar, help=text, hidden=not text
    )


def _other_flags(command: _Command) -> _Command:
    """Declare the ignored and the refused flags, which the help does not list."""
    for name, kind in {**_IGNORED, **_REFUSED}.items():
        command = _flag(name, kind, None, "")(command)
    return command


@click.command(cls=_Flags)
@click.argument("path", metavar="[MODEL]", required=False, type=click.Path())
@_flag(
    "host",
    str,
    "127.0.0.1",
    "The address of both ports; :: for all. Anyone who reaches it may call.",
)
@_flag("port", _PORT, 8500, "For gRPC; 0 for none.")
@_flag("grpc_socket_path", str, None, "A Unix socket for gRPC, besides the port.")
@_flag("grpc_channel_arguments", str, None, "Settings for gRPC, as KEY=VALUE,KEY=VALUE.")
@_flag("enable_grpc_healthcheck_service", bool, False, "Answer grpc.health.v1.")
@_flag("rest_api_port", _PORT, 8501, "For REST; 0 for none, as with an SSLConfig unless given.")
@_flag("rest_api_timeout_in_ms", _COUNT, 30_000, "For each REST request; 0 for none.")
@_flag("rest_api_enable_cors_support", bool, False, "Let any web page call the REST port.")
@_flag("workers", click.IntRange(1, 1024), 1, "Processes that share both ports.")
@_flag("tls_cert_file", _FILE, None, "A PEM certificate chain, for TLS on both ports.")
@_flag("tls_key_file", _FILE, None, "Its PEM key.")
@_flag("tls_client_ca_file", _FILE, None, "Demand client certificates that this has signed.")
@_flag("ssl_config_file", click.Path(), None, "An SSLConfig, for TLS on the gRPC port alone.")
@_flag("log_format", click.Choice(["text", "json"]), "text", "The form of each line of the log.")
@_flag(
    "log_level", click.Choice(["debug", "info", "warning", "error"], False), "info", "The least."
)
@_flag("access_log", bool, False, "Log each request.")
@_flag("shutdown_delay_seconds", _SECONDS, 1, "After SIGTERM, how long to serve while not ready.")
@_flag("model_name", str, "default", "The name of MODEL in requests.")
@_flag("model_base_path", click.Path(), None, "The same as MODEL.")
@_flag("model_config_file", click.Path(), None, "A ModelServerConfig, in place of MODEL.")
@_flag("model_config_file_poll_wait_seconds", _SECONDS, 0, "How often to read it again.")
@_flag("allow_config_reload", bool, False, "Let gRPC clients make the server load any path.")
@_flag("allow_version_labels_for_unavailable_models", bool, False, "Accept such labels.")
@_flag("file_system_poll_wait_seconds", float, 1, "How often to look for versions; 0 for never.")
@_flag("load_retry_interval_micros", int, 60_000_000, "For a failed version that is unchanged.")
@_flag("max_num_load_retries", _COUNT, None, "For such a version.  [default: no limit]")
@click.option("--saved_model_tags", callback=options.split_tags, help="A tag set, with commas.")
@_flag("enable_batching", bool, False, "Merge requests, where the graph has independent rows.")
@_flag("assume_independent", bool, False, "With that, also where the graph does not show it.")
@_flag("batching_parameters_file", click.Path(), None, "BatchingParameters for that.")
@_flag("enable_per_model_batching_parameters", bool, False, "Use each batching_params.pbtxt.")
@_flag("tensorflow_session_parallelism", _COUNT, 0, "Sets both of the next two.")
@_flag("tensorflow_intra_op_parallelism", _COUNT, 0, "Threads for each op; 0 for all cores.")
@_flag("tensorflow_inter_op_parallelism", _COUNT, 0, "Threads for separate ops; 0 for all cores.")
@_flag("enable_model_warmup", bool, True, "Run a version before it takes traffic.")
@_flag("num_request_iterations_for_warmup", _COUNT, 0, "Runs of each record; 0 for one.")
@_flag("tensorflow_session_config_file", click.Path(), None, "A ConfigProto.")
@_flag("per_process_gpu_memory_fraction", click.FloatRange(0), 0, "0 lets TensorFlow choose.")
@_flag("monitoring_config_file", click.Path(), None, "A MonitoringConfig.")
@_flag("enable_serialization_as_tensor_content", bool, False, "Faster for large gRPC answers.")
@options.op_library
@_flag("freeze", bool, False, "Turn variables into constants first.")
@_flag("precision", click.Choice(PRECISIONS), FULL, "Of the weights; lower is faster, less exact.")
@_flag("backend", click.Choice(BACKENDS), "auto", "What runs the models.")
@_flag("executor", click.Choice(EXECUTORS), "auto", "How runs execute.")
@_flag("max_body_bytes", _SIZE, None, "Of a REST body or a gRPC message.  [default: 64 MiB]")
@_flag("max_tensor_bytes", _SIZE, None, "Of a request's decoded tensors.  [default: 256 MiB]")
@_flag("max_pending_bytes", _SIZE, None, "Of all requests under way.  [default: 1 GiB]")
@_flag("max_queue", _SIZE, None, "Requests that may wait for a signature.  [default: 1024]")
@_flag("max_output_filters", _SIZE, None, "Distinct ones for a version.  [default: 16]")
@click.option(
    "--model_flags",
    multiple=True,
    metavar="'NAME FLAG...'",
    help="One model's precision, back end, threads, batching, warm-up or queue. May be repeated.",
)
@_flag("version", bool, False, "Show the versions and exit.")
@_other_flags
def serve(**flags: Any) -> None:
    """Serve models by TensorFlow Serving's protocol and the Open Inference Protocol.

    MODEL is a folder of numbered versions, or any one model. TensorFlow Serving's other flags are
    accepted if they change no answer, and otherwise refused.
    """
    if flags["version"]:
        library = tfcy.runtime_info().version if options.has_tensorflow() else "not installed"
        click.echo(f"tfcy {tfcy.__version__}\nTensorFlow Library: {library}")
        return
    source = click.get_current_context().get_parameter_source("rest_api_port")
    if flags["ssl_config_file"] and source is ParameterSource.DEFAULT:
        flags["rest_api_port"] = 0  # A plain port would be a way around the TLS for gRPC.
    _check(flags)
    try:
        from tfcy.serving import logs
        from tfcy.serving.process import launch, listening, stopping, supervisor
    except ImportError as error:
        raise click.ClickException(str(error)) from None

    logs.configure(flags["log_format"], flags["log_level"])
    for name in _IGNORED:
        if flags[name] is not None:
            _log.info("--%s changes no answer, and is ignored", name)
    per_model = {name: _options(own) for name, own in _flags_by_model(flags).items()}
    ports = _ports(flags)
    workers = flags["workers"]
    settings = launch.Launch(
        path=flags["path"] or (None if flags["model_config_file"] else flags["model_base_path"]),
        name=flags["model_name"],
        config_file=flags["model_config_file"] or None,
        options=launch.options_per_worker(replace(_options(flags), per_model=per_model), workers),
        ports=replace(ports, host=ports.check_free()),
        log_format=flags["log_format"],
        log_level=flags["log_level"],
    )
    if workers > 1:
        supervisor.Supervisor(settings, workers).run()
        return
    with stopping.Stop() as stop, settings.load() as server:
        ports.check_free()  # Another program may have taken a port during the load.
        listening.listen(server, settings.ports, stop)


def _check(flags: dict[str, Any]) -> None:
    if refused := [name for name in _REFUSED if flags[name]]:
        raise click.UsageError(f"tfcy serve does not support the flag '--{refused[0]}'.")
    # TensorFlow Serving's image always passes a base path, which a file overrides.
    if bool(flags["path"]) == bool(flags["model_config_file"] or flags["model_base_path"]):
        raise click.UsageError("Give one of MODEL, --model_base_path and --model_config_file.")
    if not (flags["port"] or flags["rest_api_port"] or flags["grpc_socket_path"]):
        raise click.UsageError("No port is open; give --port or --rest_api_port.")
    if flags["port"] and flags["port"] == flags["rest_api_port"]:
        raise click.UsageError("--port and --rest_api_port must differ.")
    if not flags["host"]:
        raise click.UsageError("--host is empty; give :: to listen on every address.")
    if flags["batching_parameters_file"] and not flags["enable_batching"]:
        raise click.UsageError("--batching_parameters_file needs --enable_batching.")
    files = [flags[f"tls_{name}_file"] for name in ("cert", "key", "client_ca")]
    if any(files) and (not all(files[:2]) or flags["ssl_config_file"]):
        raise click.UsageError(
            "TLS needs both --tls_cert_file and --tls_key_file, or else --ssl_config_file."
        )


def _flags_by_model(flags: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """Return all the flags for each model that --model_flags names, with its own on top."""
    by_model: dict[str, dict[str, Any]] = {}
    for text in flags["model_flags"]:
        try:
            name, *arguments = shlex.split(text)
        except ValueError:
            raise click.UsageError("--model_flags takes a model's name, and then flags.") from None
        context = serve.make_context(f"--model_flags {name}", arguments)
        own = {
            key: value
            for key, value in context.params.items()
            if context.get_parameter_source(key) is ParameterSource.COMMANDLINE
        }
        if others := [key for key in own if key not in _PER_MODEL]:
            raise click.UsageError(f"--model_flags cannot set {others[0]!r} for one model.")
        if not flags["model_config_file"] and name != flags["model_name"]:
            raise click.UsageError(f"--model_flags names {name!r}, which is not served.")
        if own.get("batching_parameters_file"):
            own.setdefault("enable_batching", True)
        by_model[name] = {**by_model.get(name, flags), **own}
    return by_model


def _ports(flags: dict[str, Any]) -> Any:
    from tfcy.serving import config
    from tfcy.serving.ports import Ports, TlsFiles, TlsText, usable_host

    arguments: dict[str, int | str] = {}
    for item in filter(None, (flags["grpc_channel_arguments"] or "").split(",")):
        key, has_value, value = (part.strip() for part in item.partition("="))
        if not key or not has_value:
            raise click.UsageError(f"--grpc_channel_arguments has {item!r}, which is no KEY=VALUE.")
        arguments[key] = int(value) if value.removeprefix("-").isdecimal() else value
    files = text = None
    if flags["tls_cert_file"]:
        files = TlsFiles(flags["tls_cert_file"], flags["tls_key_file"], flags["tls_client_ca_file"])
        files.check()
        text = TlsText.read(files)
    elif flags["ssl_config_file"]:
        text = config.read_tls(flags["ssl_config_file"])
        if flags["rest_api_port"]:
            _log.warning("--ssl_config_file is for gRPC alone; --tls_cert_file also covers REST")
        else:
            _log.info("with --ssl_config_file, only --rest_api_port opens REST, probes and metrics")
    return Ports(
        host=usable_host(flags["host"]),
        grpc=flags["port"],
        rest=flags["rest_api_port"],
        grpc_socket=flags["grpc_socket_path"] or None,
        grpc_arguments=arguments,
        grpc_health=flags["enable_grpc_healthcheck_service"],
        grpc_tls=text,
        rest_tls=files,
        shutdown_delay=flags["shutdown_delay_seconds"],
    )


def _load_options(flags: dict[str, Any]) -> dict[str, Any]:
    from tfcy.serving import config

    options.require_tensorflow_for(flags["backend"], flags["executor"])
    chosen = {name: flags[name] for name in ("precision", "backend", "executor")}
    for name in ("intra_op", "inter_op"):
        count = flags["tensorflow_session_parallelism"] or flags[f"tensorflow_{name}_parallelism"]
        chosen[f"{name}_threads"] = count or None
    file = flags["tensorflow_session_config_file"]
    fraction = flags["per_process_gpu_memory_fraction"]
    if file or fraction:
        proto = config.read_session_config(file) if file else tfcy.protos.ConfigProto()
        if fraction:
            proto.gpu_options.per_process_gpu_memory_fraction = fraction
        # A message from tfcy's private pool cannot be pickled for a worker.
        chosen["config"] = proto.SerializeToString()
    SessionOptions(**chosen)  # Otherwise the server would wait for a version that loads.
    chosen |= {name: flags[name] for name in ("op_libraries", "freeze")}
    return {**chosen, "tags": flags["saved_model_tags"] or None}


def _options(flags: dict[str, Any]) -> Any:
    from tfcy.serving import Options, config

    chosen = {name: flags[name] for name in _LIMITS if flags[name] is not None}
    if flags["enable_batching"]:
        chosen["batching"] = config.read_batching(flags["batching_parameters_file"] or None)
        chosen["batching"]["assume_independent"] = flags["assume_independent"]
    if file := flags["monitoring_config_file"]:
        chosen["metrics_path"] = config.read_metrics_path(file, Options.metrics_path)
    return Options(
        load_options=_load_options(flags),
        batching_from_versions=flags["enable_per_model_batching_parameters"],
        warm_up=flags["enable_model_warmup"],
        warm_up_iterations=flags["num_request_iterations_for_warmup"] or 1,
        timeout=flags["rest_api_timeout_in_ms"] / 1e3,
        poll_interval=max(flags["file_system_poll_wait_seconds"], 0),
        retry_interval=max(flags["load_retry_interval_micros"], 0) / 1e6,
        max_load_retries=flags["max_num_load_retries"],
        await_missing=not flags["path"] and flags["file_system_poll_wait_seconds"] > 0,
        config_poll_interval=flags["model_config_file_poll_wait_seconds"],
        allow_config_reload=flags["allow_config_reload"],
        allow_labels_for_unavailable=flags["allow_version_labels_for_unavailable_models"],
        tensor_content=flags["enable_serialization_as_tensor_content"],
        cors=flags["rest_api_enable_cors_support"],
        access_log=flags["access_log"],
        **chosen,
    )
