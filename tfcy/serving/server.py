"""`ModelServer`, which holds the served models and the REST and gRPC services for them."""

from __future__ import annotations

import os
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from tfcy._formats import sources
from tfcy.errors import InvalidArgumentError, UnimplementedError
from tfcy.serving import config
from tfcy.serving.budget import Budget
from tfcy.serving.metrics import Metrics
from tfcy.serving.options import Options
from tfcy.serving.protocols.asgi import AsgiApp
from tfcy.serving.protocols.rest import RestApp
from tfcy.serving.protocols.warmup import warm_up
from tfcy.serving.repository.repository import Repository

if TYPE_CHECKING:
    from typing_extensions import Self


class ModelServer:
    """Serves models from inside your own ASGI application or gRPC server.

    It speaks TensorFlow Serving's protocol and the Open Inference Protocol, as ``tfcy serve`` does,
    but opens no port itself. It loads the models when it is made, and then watches their folders
    for new versions until it is closed. A ``with`` block closes it.

    Parameters
    ----------
    path : str or os.PathLike, optional
        A folder of numbered versions, or a single model, which is served as version 1.
    name : str, default 'default'
        The name by which requests ask for the model at `path`.
    config_file : str or os.PathLike, optional
        A ``ModelServerConfig`` in text form that lists the models, in place of `path`.
    options : Options, optional
        The limits, the intervals, batching and the keywords for `tfcy.load`.

    Attributes
    ----------
    app : callable
        An ASGI application with the REST routes of both protocols. It can be mounted under any
        prefix.

    Raises
    ------
    InvalidArgumentError
        If both or neither of `path` and `config_file` are given, or the file is not valid.
    NotFoundError
        If the file or a model's folder cannot be read, or the versions that it names are missing.
    FailedPreconditionError
        If a label names a version that is not available.
    UnimplementedError
        If a path is a URL, or the file asks for a feature that tfcy lacks.
    OpError
        Any error of `tfcy.load`, if none of a model's versions can be loaded.

    Examples
    --------
    >>> from starlette.applications import Starlette
    >>> from starlette.routing import Mount
    >>> with tfcy.serving.ModelServer("examples/digits/model", name="digits") as models:
    ...     app = Starlette(routes=[Mount("/tf", models.app)])  # Run this with any ASGI server.
    ...     print(app.routes[0].path)
    /tf
    """

    _first_models: list[config.ModelConfig] | None = None  # A replaced worker sets this.

    def __init__(
        self,
        path: str | os.PathLike[str] | None = None,
        *,
        name: str = "default",
        config_file: str | os.PathLike[str] | None = None,
        options: Options | None = None,
    ) -> None:
        read_config: Callable[[], list[config.ModelConfig]]
        if path is not None and config_file is None:
            if "://" in str(path):
                raise UnimplementedError(f"{str(path)!r} is not a local folder")
            read_config = partial(list, [config.ModelConfig(name, sources.as_path(path))])
        elif path is None and config_file is not None:
            read_config = partial(config.read_models, sources.as_path(config_file))
        else:
            raise InvalidArgumentError("give either a model's path or a model config file")
        self._options = options or Options()
        self._repository = Repository(read_config, self._options, warm_up, self._first_models)
        self._budget = Budget(self._options)
        self._metrics = Metrics(self._repository, self._budget)
        self._reload: Callable[[list[config.ModelConfig]], None] = self._repository.configure
        self.app = AsgiApp(RestApp(self._repository, self._budget, self._metrics))

    def add_to_grpc_server(self, server: Any) -> None:
        """Add the gRPC services of both protocols to a server.

        Parameters
        ----------
        server : grpc.aio.Server
            A server that has not been started. Its ports, its credentials and its limit on the size
            of a message are yours to set.

        Examples
        --------
        >>> import grpc
        >>> async def serve(models):
        ...     server = grpc.aio.server()
        ...     models.add_to_grpc_server(server)
        ...     server.add_insecure_port("127.0.0.1:8500")
        ...     await server.start()
        ...     await server.wait_for_termination()
        """
        from tfcy.serving.protocols.rpc.services import Services

        services = Services(self._repository, self._budget, self._metrics, self._reload)
        server.add_generic_rpc_handlers(services.handlers())

    def close(self) -> None:
        """Refuse new requests, wait for the accepted ones, and free the models.

        It blocks, so do not call it on an event loop that still serves requests.
        """
        self._repository.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
