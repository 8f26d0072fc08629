"""Decides who holds a model, tfcy or a TensorFlow session, and makes it ready for its first call.

A model that the cache knows needs neither its graph nor the compiler, so those are imported late.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from copy import copy
from typing import TYPE_CHECKING, Any, NamedTuple

from tfcy._formats.checkpoints import Prefix
from tfcy._formats.sources import ModelBytes, ModelFile
from tfcy._ir.op_effects import MAY_WRITE
from tfcy._platform import cache
from tfcy._run.options import SessionOptions, refusal
from tfcy._tensorflow import locate
from tfcy.errors import InvalidArgumentError
from tfcy.models.context import require_tensorflow
from tfcy.models.model import Model
from tfcy.models.standalone.blueprint import Blueprint, recall, remember
from tfcy.models.standalone.context import Standalone
from tfcy.models.standalone.weights import WeightStore

if TYPE_CHECKING:
    from tfcy.models.definition import ModelDefinition
    from tfcy.models.in_session import InSession
    from tfcy.models.standalone.graph import OwnGraph


_MAX_KEPT_BYTES = 16 << 20


class _Origin(NamedTuple):
    """What is known about the files that a definition was read from."""

    digest: str | None = None
    checkpoint_index: bytes | None = None
    """The bytes of that file, if they have been read."""
    key: str | None = None
    """Where the cache may keep the blueprint."""
    read_graph: Callable[[], OwnGraph] | None = None


def open_file(
    file: ModelFile, tags: str | Sequence[str] | None, options: dict[str, Any], freeze: bool
) -> Model:
    """Open the graph with these tags, for a session's `options`."""
    contents = file.read_bytes()
    if _why_not_alone(options):
        return _open_in_session(_read_definition(contents, tags, options), options, freeze)
    digest = cache.key(contents.data, repr(tags))
    key = cache.key(digest, repr(contents.index is None), contents.index or b"")
    blueprint: Blueprint | None = recall(key)
    if blueprint is not None:
        context = Standalone(_graph_reader(contents, tags), digest, options, freeze)
        return _furnished(context, blueprint, file.variables)
    # A parsed graph takes several times the memory of its file, unless that is mostly weights.
    read_graph = _graph_reader(contents, tags) if len(contents.data) <= _MAX_KEPT_BYTES else None
    index, definition = contents.index, _read_definition(contents, tags, options)
    # The graph then has its assets' paths as constants, which a program may hold.
    origin = _Origin(cache.key(digest, repr(file.path)), index)
    if definition.is_self_contained:
        origin = _Origin(digest, index, key, read_graph)
    model = _open_alone(definition, options, freeze, origin)
    return model or _open_in_session(definition, options, freeze)


def open_definition(definition: ModelDefinition, options: dict[str, Any]) -> Model:
    """Open a model that was made in memory."""
    if _why_not_alone(options):
        return _open_in_session(definition, options, False)
    definition.graph.renew_keys()
    model = _open_alone(definition, options, False, _Origin())
    return model or _open_in_session(definition, options, False)


def _why_not_alone(options: dict[str, Any]) -> str:
    """Return why the options or the machine call for a session, or '' if they do not."""
    if reason := SessionOptions(**options).why_not_compile():
        require_tensorflow(f"{reason}, so this model")
        return reason
    return "there may be a GPU" if locate.may_have_accelerator() else ""


def _read_definition(
    contents: ModelBytes, tags: str | Sequence[str] | None, options: dict[str, Any]
) -> ModelDefinition:
    from tfcy.models.loading.reading import read_definition

    return read_definition(contents, tags, options)


def _graph_reader(contents: ModelBytes, tags: str | Sequence[str] | None) -> Callable[[], OwnGraph]:
    """Return a function that gives the graph, and may be called again if it is interrupted.

    Parsing uses the bytes up. Those of a large file are not worth a second copy of its weights.
    """
    if len(contents.data) > _MAX_KEPT_BYTES:
        graph = _read_own_graph(contents, tags)
        return lambda: graph
    kept = copy(contents)
    return lambda: _read_own_graph(copy(kept), tags)


def _read_own_graph(contents: ModelBytes, tags: str | Sequence[str] | None) -> OwnGraph:
    from tfcy.models.loading.reading import read_graph
    from tfcy.models.standalone.graph import OwnGraph

    return OwnGraph(read_graph(contents, tags), set())


def _open_alone(
    definition: ModelDefinition, options: dict[str, Any], freeze: bool, origin: _Origin
) -> Model | None:
    """Open a model without a session. Return None if it needs one, and TensorFlow is there."""
    from tfcy.models.standalone.drafting import draft
    from tfcy.models.standalone.graph import OwnGraph

    graph = OwnGraph(definition.graph, definition.hidden)
    context = Standalone(lambda: graph, origin.digest, options, freeze)
    blueprint = draft(context, definition, graph, origin.checkpoint_index)
    if isinstance(blueprint, str):
        if options.get("backend") == "compiled" and not locate.is_installed():
            raise refusal("the model", blueprint)
        require_tensorflow(f"{blueprint}, so this model")
        return None
    prefix = definition.checkpoint.prefix if definition.checkpoint else None
    definition.restore_feeds = {}  # so that each array is freed once a program has its own copy
    model = _furnished(context, blueprint, prefix)
    if blueprint.holds_values():
        return model
    # Otherwise a process that has TensorFlow would give the model a session.
    is_for_all = model._default in (None, model.signatures[blueprint.first_compiled])
    if is_for_all and not blueprint.set_up_needs:
        remember(origin.key, blueprint)
    if origin.read_graph and not graph.holds_weights():
        context.drop_graph(origin.read_graph)
    return model


def _furnished(context: Standalone, blueprint: Blueprint, prefix: Prefix | None) -> Model:
    """Read the weights, and link the first signature on the way, so that few are held twice."""
    weights = WeightStore(blueprint, prefix, context.constant)
    try:
        context.furnish(blueprint, weights)
        model = Model(context, blueprint.outlines)
        model.signatures[blueprint.first_compiled]._plan  # noqa: B018 (it is made on first use)
        weights.finish_reading()
    finally:
        weights.stop_reading()
    return model


def _open_in_session(definition: ModelDefinition, options: dict[str, Any], freeze: bool) -> Model:
    from tfcy._ir.passes import inlining
    from tfcy.models.loading.importing import open_in_session

    if freeze:
        # What is about to be frozen is only read, so it is not worth compiling.
        inlining.check_size(definition.graph)
        unfrozen = open_in_session(definition, {**options, "backend": "tensorflow"})
        training = definition.also_needed
        del definition  # Free its copy of the graph before freezing makes more.
        definition = _close_and_freeze(unfrozen, training)
    context = open_in_session(definition, options)
    del definition
    context.session._may_have_changed = False
    model = Model(context, context.outlines)
    try:
        if _is_worth_compiling(model):  # so that a refusal or a warning comes with the load
            model.default_signature._plan  # noqa: B018 (it is made on first use)
    except InvalidArgumentError:  # a call will say what is wrong with it, and others may work
        pass
    except BaseException:
        model.close()
        raise
    return model


def _close_and_freeze(context: InSession, training: list[str]) -> ModelDefinition:
    """Read a model's state, close the model to free its memory, and freeze that state."""
    from tfcy.models.snapshot import read_snapshot

    try:
        state = read_snapshot(context, context.outlines, training=training, keep_names=True)
        context.close_and_discard(list(state.values))
    finally:
        context.close()
    return state.freeze_for_session()


def _is_worth_compiling(model: Model) -> bool:
    signature, backend = model._default, model.session.backend
    if signature is None or signature._lacks_kernels() or backend == "tensorflow":
        return False
    # With the plan of a signature that writes, the model would count as changed.
    return backend == "compiled" or not signature._all_effects & MAY_WRITE
