"""Times TensorFlow's Python package on the same model, in a process of its own."""

from __future__ import annotations

import multiprocessing
import tempfile
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import tfcy
from tfcy._formats import sources
from tfcy._tensorflow import locate
from tfcy.cli.options import Choice
from tfcy.cli.timing import Round, time_round
from tfcy.errors import NotFoundError, UnknownError

# These are set in the other process. `_bind` takes the inputs, and returns the `_call` to time.
_bind: Callable[[Any], Callable[[], object]]
_call: Callable[[], object]


class Peer:
    """The process in which TensorFlow's Python package has loaded the model."""

    def __init__(self, process: ProcessPoolExecutor, signature: tfcy.Signature) -> None:
        self._process = process
        self._signature = signature

    def prepare(self, inputs: Mapping[str, Any]) -> None:
        feeds = self._signature._feeds(inputs)
        arrays = [tfcy.Tensor(value, tensor.dtype).numpy() for tensor, value in feeds.items()]
        self._call_there(_prepare, arrays)

    def time_round(self, threads: int, seconds: float) -> Round:
        return self._call_there(_time_round, threads, seconds)  # type: ignore[no-any-return]

    def _call_there(self, function: Callable[..., object], *arguments: object) -> Any:
        try:
            return self._process.submit(function, *arguments).result()
        except Exception as error:
            raise UnknownError(f"TensorFlow's Python package failed: {error}") from None


def check_installed() -> None:
    if locate.package_folder("tensorflow") is None:
        raise NotFoundError(
            "--compare needs TensorFlow's Python package; install it with `pip install tensorflow`"
        )


@contextmanager
def started(choice: Choice, signature: tfcy.Signature) -> Iterator[Peer]:
    """Start a process that loads the signature with TensorFlow's Python package.

    A SavedModel is called through its signature, and any other through a `Session` callable.
    """
    from tfcy._tensorflow import op_libraries

    source = sources.recognise(choice.path, choice.weights).read()
    meta = source.select(choice.tags)
    context = multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(1, context) as process:
        peer = Peer(process, signature)
        peer._call_there(_set_up, list(op_libraries._loaded), choice.intra_op_threads or 0)
        is_dense = all(item.is_dense for item in signature._inputs.values())
        if meta.HasField("object_graph_def") and is_dense and not choice.select:
            tags = list(meta.meta_info_def.tags)
            names = list(signature.inputs)
            peer._call_there(_load_signature, source.path.parent, tags, signature.name, names)
        else:
            frozen = Path(folder, "frozen.pb")
            tfcy.Model(signature._context, [signature._outline]).write_frozen(frozen)
            feeds, fetches = (
                list(map(signature._context.session_name, side))
                for side in signature._outline.run()
            )
            peer._call_there(_load_graph, frozen, feeds, fetches)
        yield peer


def _tensorflow() -> Any:
    import tensorflow

    return tensorflow


def _set_up(libraries: list[Path], intra_op_threads: int) -> None:
    tf = _tensorflow()
    tf.get_logger().setLevel("ERROR")
    tf.config.threading.set_intra_op_parallelism_threads(intra_op_threads)
    for library in libraries:
        tf.load_op_library(str(library))


def _load_signature(folder: Path, tags: list[str], name: str, keys: list[str]) -> None:
    global _bind
    tf = _tensorflow()
    model = tf.saved_model.load(str(folder), tags)

    def bind(arrays: list[Any]) -> Callable[[], object]:
        function = model.signatures[name]
        tensors = dict(zip(keys, map(tf.constant, arrays), strict=True))
        return lambda: [t.numpy() for t in tf.nest.flatten(function(**tensors), True)]

    _bind = bind


def _load_graph(file: Path, feeds: list[str], fetches: list[str]) -> None:
    global _bind
    v1 = _tensorflow().compat.v1
    meta = sources.recognise(file).read().select(None)
    with v1.Graph().as_default() as graph:
        v1.import_graph_def(v1.GraphDef.FromString(file.read_bytes()), name="")
    session = v1.Session(graph=graph, config=v1.ConfigProto(allow_soft_placement=True))
    if meta.saver_def.restore_op_name:
        session.run(meta.saver_def.restore_op_name)
    session.run([n for item in meta.collection_def.values() for n in item.node_list.value])
    function = session.make_callable(fetches, feeds)

    def bind(arrays: list[Any]) -> Callable[[], object]:
        return lambda: function(*arrays)

    _bind = bind


def _prepare(arrays: list[Any]) -> None:
    global _call
    _call = _bind(arrays)
    _call()


def _time_round(threads: int, seconds: float) -> Round:
    return time_round(_call, threads, seconds)
