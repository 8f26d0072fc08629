"""`tfcy serve`, with TensorFlow Serving's flags."""

from __future__ import annotations

import logging
from collections.abc import Callable
from typing import Any

import click

from tfcy._run.choice import BACKENDS
from tfcy._run.executors import EXECUTORS
from tfcy.cli import options
from tfcy.cli.options import _Command

_PORT, _COUNT, _SIZE = click.IntRange(0, 65535), click.IntRange(0), click.IntRange(1)
_SECONDS = click.FloatRange(0)
_LIMITS = (
    "max_body_bytes",
    "max_tensor_bytes",
    "max_pending_bytes",
    "max_queue",
    "max_output_filters",
)


class _Flags(click.Command):
    """Reads `--flag` as `--flag=true`, as TensorFlow Serving does."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        switches = {f"--{p.name}" for p in self.params if p.metavar == "[=BOOL]"}
        try:
            return super().parse_args(ctx, [f"{a}=true" if a in switches else a for a in args])
        except click.NoSuchOption as error:
            message = f"tfcy serve does not support the flag {error.option_name!r}."
            raise click.NoSuchOption(error.option_name, message, error.possibilities, ctx) from None


def _flag(name: str, kind: Any, default: object, text: str) -> Callable[[_Command], _Command]:
    metavar = "[=BOOL]" if kind is bool else None
    return click.option(f"--{name}", type=kind, default=default, metavar=metavar, help=text)


@click.command(cls=_Flags)
@click.argument("path", metavar="[MODEL]", required=False, type=click.Path())
@_flag("host", str, "127.0.0.1", "The address of both ports. Anyone who reaches it may call.")
@_flag("port", _PORT, 8500, "For gRPC; 0 for none.")
@_flag("rest_api_port", _PORT, 8501, "For REST; 0 for none.")
@_flag("rest_api_timeout_in_ms", _COUNT, 30_000, "For each REST request; 0 for none.")
@_flag("model_name", str, "default", "The name of MODEL in requests.")
@_flag("model_base_path", click.Path(), None, "The same as MODEL.")
@_flag("model_config_file", click.Path(), None, "A ModelServerConfig, in place of MODEL.")
@_flag("model_config_file_poll_wait_seconds", _SECONDS, 0, "How often to read it again.")
@_flag("allow_config_reload", bool, False, "Let gRPC clients make the server load any path.")
@_flag("allow_version_labels_for_unavailable_models", bool, False, "Accept such labels.")
@_flag("file_system_poll_wait_seconds", float, 1, "How often to look for versions; 0 for never.")
@_flag("load_retry_interval_micros", _COUNT, 60_000_000, "For a failed version that is unchanged.")
@click.option("--saved_model_tags", callback=options.split_tags, help="A tag set, with commas.")
@_flag("enable_batching", bool, False, "Merge requests, where the graph has independent rows.")
@_flag("assume_independent", bool, False, "With that, also where the graph does not show it.")
@_flag("batching_parameters_file", click.Path(), None, "BatchingParameters for that.")
@_flag("tensorflow_intra_op_parallelism", _COUNT, 0, "Threads for each op; 0 for all cores.")
@_flag("tensorflow_inter_op_parallelism", _COUNT, 0, "Threads for separate ops; 0 for all cores.")
@_flag("enable_model_warmup", bool, True, "Run a version before it takes traffic.")
@_flag("monitoring_config_file", click.Path(), None, "A MonitoringConfig.")
@_flag("enable_serialization_as_tensor_content", bool, False, "Faster for large gRPC answers.")
@options.op_library
@_flag("freeze", bool, False, "Turn variables into constants first.")
@_flag("backend", click.Choice(BACKENDS), "auto", "What runs the models.")
@_flag("executor", click.Choice(EXECUTORS), "auto", "How runs execute.")
@_flag("max_body_bytes", _SIZE, None, "Of a REST body or a gRPC message.  [default: 64 MiB]")
@_flag("max_tensor_bytes", _SIZE, None, "Of a request's decoded tensors.  [default: 256 MiB]")
@_flag("max_pending_bytes", _SIZE, None, "Of all requests under way.  [default: 1 GiB]")
@_flag("max_queue", _SIZE, None, "Requests that may wait for a signature.  [default: 1024]")
@_flag("max_output_filters", _SIZE, None, "Distinct ones for a version.  [default: 16]")
def serve(path: str | None, host: str, port: int, rest_api_port: int, **flags: Any) -> None:
    """Serve models over TensorFlow Serving's REST and gRPC protocols.

    MODEL is a folder of numbered versions, or any one model.
    """
    if flags["model_config_file"]:  # TensorFlow Serving's image always passes both
        flags["model_base_path"] = None
    given = [path, flags["model_base_path"], flags["model_config_file"]]
    if given.count(None) != 2:
        raise click.UsageError("Give one of MODEL, --model_base_path and --model_config_file.")
    if port == rest_api_port:
        raise click.UsageError("--port and --rest_api_port must differ.")
    if not host:
        raise click.UsageError("--host is empty; give 0.0.0.0 to listen on every address.")
    if flags["batching_parameters_file"] and not flags["enable_batching"]:
        raise click.UsageError("--batching_parameters_file needs --enable_batching.")
    try:
        from tfcy.serving import ModelServer, listening
    except ImportError as error:
        raise click.ClickException(str(error)) from None

    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("tfcy.serving").setLevel(logging.INFO)
    with ModelServer(
        flags["model_base_path"] if path is None else path,
        name=flags["model_name"],
        config_file=flags["model_config_file"],
        options=_options(flags),
    ) as server:
        listening.listen(server, host, port, rest_api_port)


def _options(flags: dict[str, Any]) -> Any:
    from tfcy.serving import Options, config

    chosen = {name: flags[name] for name in _LIMITS if flags[name] is not None}
    if flags["enable_batching"]:
        chosen["batching"] = config.read_batching(flags["batching_parameters_file"])
        chosen["batching"]["assume_independent"] = flags["assume_independent"]
    if file := flags["monitoring_config_file"]:
        chosen["metrics_path"] = config.read_metrics_path(file, Options.metrics_path)
    return Options(
        load_options={
            "tags": flags["saved_model_tags"],
            "op_libraries": flags["op_libraries"],
            "freeze": flags["freeze"],
            "backend": flags["backend"],
            "executor": flags["executor"],
            "intra_op_threads": flags["tensorflow_intra_op_parallelism"],
            "inter_op_threads": flags["tensorflow_inter_op_parallelism"],
        },
        warm_up=flags["enable_model_warmup"],
        timeout=flags["rest_api_timeout_in_ms"] / 1e3,
        poll_interval=max(flags["file_system_poll_wait_seconds"], 0),
        retry_interval=flags["load_retry_interval_micros"] / 1e6,
        config_poll_interval=flags["model_config_file_poll_wait_seconds"],
        allow_config_reload=flags["allow_config_reload"],
        allow_labels_for_unavailable=flags["allow_version_labels_for_unavailable_models"],
        tensor_content=flags["enable_serialization_as_tensor_content"],
        **chosen,
    )
