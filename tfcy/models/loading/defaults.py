"""Makes optional the inputs of signatures that have a default in the graph."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

from tfcy._ir.names import full_name, producer_name
from tfcy._ir.node import WITH_DEFAULT
from tfcy._ir.passes.evaluating import find_fixed
from tfcy._values import tensor_protos
from tfcy.errors import OpError
from tfcy.models.definition import ModelDefinition


def add_defaults(definition: ModelDefinition, options: dict[str, Any]) -> None:
    """Put each constant default into its SignatureDef. A `Signature` sees to the others."""
    graph = definition.graph
    inputs = [
        (signature_def, key, node)
        for signature_def in definition.signatures.values()
        for key, info in signature_def.inputs.items()
        if key not in signature_def.defaults
        and (node := graph.nodes.get(producer_name(info.name))) is not None
        and node.op == WITH_DEFAULT
    ]
    if not inputs:
        return
    from tfcy.models.evaluation import compute_fixed  # This imports the compiler.

    fixed = set(find_fixed(graph, ()))
    inputs = [item for item in inputs if item[2].inputs[0].producer in fixed]
    names = [full_name(node.name) for _, _, node in inputs]
    with suppress(OpError):  # a call that leaves the input out will then say what is wrong
        values = [compute_fixed(graph, options, name) for name in names]
        for (signature_def, key, _), value in zip(inputs, values, strict=True):
            tensor_protos.encode(value, signature_def.defaults[key])
