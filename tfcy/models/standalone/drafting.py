"""Works out the blueprint of a model that the cache does not know."""

from __future__ import annotations

from typing import Any

from tfcy._compiler.refusals import Unsupported
from tfcy._formats.bundle_index import Index, read_index
from tfcy._formats.checkpoints import Prefix
from tfcy._formats.sources import read_file
from tfcy._ir.collector import full_collections_postponed
from tfcy._ir.op_effects import MAY_WRITE, Effect
from tfcy._messages import list_names
from tfcy._tensorflow import locate
from tfcy.errors import InvalidArgumentError, OpError, _in_context
from tfcy.models.definition import ModelDefinition, tensor_names
from tfcy.models.loading.init_ops import check_nothing_lacks_values
from tfcy.models.outline import Run, default_name
from tfcy.models.standalone.blueprint import Blueprint
from tfcy.models.standalone.context import Standalone
from tfcy.models.standalone.graph import OwnGraph
from tfcy.models.standalone.set_up import SetUp
from tfcy.models.standalone.state import find_state


@full_collections_postponed()
def draft(
    context: Standalone, definition: ModelDefinition, graph: OwnGraph, index_data: bytes | None
) -> Blueprint | str:
    """Return the blueprint, or why the model needs TensorFlow from the start.

    With TensorFlow installed, that is so if the default signature needs it, or the set-up does,
    whose files may be gone later. Without, it is enough that some signature runs alone.
    `index_data` is the checkpoint's index, if that has been read.
    """
    if unknown := definition.graph.unregistered_ops():
        return f"tfcy does not know the op {list_names(unknown)}"
    if not definition.signatures:
        return "the graph has no signature"
    check_nothing_lacks_values(definition)
    has_tensorflow = locate.is_installed()
    prefix = definition.checkpoint.prefix if definition.checkpoint else None
    try:
        index = _read_index(prefix, index_data) if prefix else None
        set_up = SetUp(definition, index)
        if set_up.misfit and not has_tensorflow:
            raise InvalidArgumentError(set_up.misfit)
    except OpError as error:
        source = prefix and f" from {str(prefix)!r}"
        raise _in_context(error, f"cannot restore the variables{source or ''}") from None
    needs = "its checkpoint is in the V1 format" if prefix and not index else set_up.needs
    if needs and has_tensorflow:
        return needs

    runs = [run for run in map(_run_of, definition.signatures.values()) if _writes(graph, run)]
    variables, also_needed = set_up.variables, definition.also_needed
    state = context.state = find_state(graph.graph, runs, definition.entry_points(), variables)
    outlines = {name: context.outline(name, item) for name, item in definition.signatures.items()}
    names = list(outlines)
    if (default := default_name(names)) is not None:
        names = [default] if has_tensorflow else sorted(names, key=default.__ne__)
    reasons = []
    for name in names:
        compiled = context.compile(outlines[name])
        if isinstance(compiled, str):
            reasons.append(compiled)
        elif waste := context.why_wasteful(compiled):
            reasons.append(waste)
        elif unset := compiled.unset_resource({**variables, **set_up.tables}):
            reasons.append(needs or unset)
        else:
            try:
                tables = set_up.read_tables()
            except Unsupported as reason:
                return str(reason)
            traits = {item.run(): graph.traits(item.run()) for item in outlines.values()}
            listed = list(outlines.values())
            resources = variables, tables, state
            return Blueprint(listed, traits, also_needed, *resources, index, needs, name)
    return reasons[0]


def _run_of(signature_def: Any) -> Run:
    sides = signature_def.inputs, signature_def.outputs
    names = ((name for key in sorted(side) for name in tensor_names(side[key])) for side in sides)
    return Run(*(tuple(dict.fromkeys(each)) for each in names))


def _writes(graph: OwnGraph, run: Run) -> bool:
    """Tell whether a run writes, and has no op whose effects are unknown."""
    try:
        return graph.traits(run).effects & MAY_WRITE == Effect.WRITES
    except (OpError, IndexError):  # Its outline will say what is wrong with the signature.
        return False


def _read_index(prefix: Prefix, data: bytes | None) -> Index | None:
    file = prefix.file(".index")
    if data is None and not file.is_file():
        return None
    return read_index(read_file(file) if data is None else data, repr(str(file)))
