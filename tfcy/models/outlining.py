"""Makes the `Outline` of a SignatureDef, from the descriptions of a graph's tensors."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from tfcy import protos, specs
from tfcy._ir.graph import Graph
from tfcy._ir.node import PLACEHOLDERS, VARIABLE_OPS, WITH_DEFAULT
from tfcy._values import composite
from tfcy.errors import OpError, UnknownNameError, _in_context
from tfcy.models.definition import NOTED_SHAPES, tensor_names
from tfcy.models.outline import INFERRED, Binding, GraphTensor, Outline

Describe = Callable[[str], GraphTensor]


def make_outline(name: str, signature_def: Any, describe: Describe) -> Outline:
    definition = protos._parse(signature_def, "SignatureDef")
    _flatten_extension_types(definition.inputs)
    _flatten_extension_types(definition.outputs)
    try:
        inputs = _bindings(definition.inputs, describe)
        outputs = _bindings(definition.outputs, describe)
    except OpError as error:
        raise _in_context(error, f"signature {name!r}") from None
    outline = Outline(name, inputs, outputs, bool(definition.defaults), b"")
    return with_source(outline, definition)


def with_source(outline: Outline, signature_def: Any) -> Outline:
    """Give an outline its SignatureDef. An inferred one gets the outline's shapes first."""
    if signature_def.method_name == INFERRED:
        sides = (signature_def.inputs, outline.inputs), (signature_def.outputs, outline.outputs)
        for infos, bindings in sides:
            for key, item in bindings.items():
                infos[key].dtype = item.tensors[0].code
                infos[key].tensor_shape.Clear()
                specs.shape_to_proto(item.shape, infos[key].tensor_shape)
    return outline._replace(source=signature_def.SerializeToString(deterministic=True))


def describe_in(graph: Graph, name: str) -> GraphTensor:
    """Describe a tensor by what its graph records, without inferring anything."""
    value = graph.value(name)
    node, codes = value.producer, graph.output_codes(value.producer)
    if value.index >= len(codes):
        raise UnknownNameError(f"there is no {name!r}: its op has {len(codes)} output(s)")
    noted = node.attr(NOTED_SHAPES).list.shape[value.index : value.index + 1]
    shape = specs.shape_from_proto(noted[0]) if noted else None
    if node.op == "Const":
        shape = node.constant.shape
    elif node.op in (*PLACEHOLDERS, WITH_DEFAULT, *VARIABLE_OPS) and node.op != "VarHandleOp":
        shape = specs.merge_shapes(specs.shape_from_proto(node.attr("shape").shape), shape)
    return GraphTensor(value.name, codes[value.index], shape, node.op)


def _flatten_extension_types(infos: Any) -> None:
    """Replace each composite that is neither sparse nor ragged by its parts: 'key.0' and so on.

    Only the composite's own Python class could put the parts together.
    """
    for key, info in list(infos.items()):
        names = tensor_names(info)
        if len(names) != 1 and composite.kind_of(info) == "composite":
            del infos[key]
            for i, name in enumerate(names):
                infos[f"{key}.{i}"].name = name


def _bindings(infos: Mapping[str, Any], describe: Describe) -> dict[str, Binding]:
    """Resolve the TensorInfo of each input or output, in the order of the keys."""
    bindings = {}
    for key, info in sorted(infos.items()):
        tensors = tuple(map(describe, tensor_names(info)))
        kind, shape = composite.kind_of(info), composite.declared_shape(info)
        if kind == "sparse" or (kind == "ragged" and len(tensors) > 1):
            bindings[key] = Binding(kind, shape, tensors)
        else:
            bindings[key] = Binding("dense", specs.merge_shapes(shape, tensors[0].shape), tensors)
    return bindings
