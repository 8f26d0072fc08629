"""`Signature`: one way to call a model, with named inputs and outputs."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import partial
from types import MappingProxyType
from typing import Any, NamedTuple

from tfcy import _attrs, specs
from tfcy._analysis import upstream
from tfcy._messages import list_names
from tfcy._signature import NamedPlan, SignatureBase
from tfcy.errors import InvalidArgumentError, OpError, _in_context, _UnknownNameError
from tfcy.graph import Graph, Output
from tfcy.models import composite
from tfcy.models.composite import RaggedSpec, SparseSpec, SparseValue
from tfcy.session import Input, Session
from tfcy.specs import TensorSpec

_SPARSE_TENSOR_SPEC = 1  # values of TypeSpecProto.TypeSpecClass
_RAGGED_TENSOR_SPEC = 3


class Endpoint(NamedTuple):
    """One input or output of a signature, and the graph's tensors behind it."""

    spec: TensorSpec
    tensors: tuple[Output, ...]

    @property
    def is_dense(self) -> bool:
        return type(self.spec) is TensorSpec


def tensor_names(info: Any) -> list[str]:
    """Return the tensors of a TensorInfo, in the order of `composite.split`."""
    if info.HasField("coo_sparse"):
        parts = info.coo_sparse
        return [parts.indices_tensor_name, parts.values_tensor_name, parts.dense_shape_tensor_name]
    if info.HasField("composite_tensor"):
        return [name for part in info.composite_tensor.components for name in tensor_names(part)]
    return [info.name]


def _endpoints(graph: Graph, infos: Mapping[str, Any]) -> Iterator[tuple[str, Endpoint]]:
    for key, info in sorted(infos.items()):
        names = [name if ":" in name else f"{name}:0" for name in tensor_names(info)]
        tensors = tuple(map(graph.get_tensor_by_name, names))
        shape = specs.shape_from_proto(info.tensor_shape) if info.HasField("tensor_shape") else None
        type_spec = info.composite_tensor.type_spec
        if type_spec.type_spec_class in (_SPARSE_TENSOR_SPEC, _RAGGED_TENSOR_SPEC):
            state = type_spec.type_state.tuple_value.values[0]
            shape = specs.shape_from_proto(state.tensor_shape_value)
        if info.HasField("coo_sparse") or type_spec.type_spec_class == _SPARSE_TENSOR_SPEC:
            yield key, Endpoint(SparseSpec(shape, tensors[1].dtype), tensors)
        elif type_spec.type_spec_class == _RAGGED_TENSOR_SPEC and len(tensors) > 1:
            yield key, Endpoint(RaggedSpec(shape, tensors[0].dtype, len(tensors) - 1), tensors)
        elif len(tensors) == 1:
            shape = specs.merge_shapes(shape, tensors[0].shape)
            yield key, Endpoint(TensorSpec(shape, tensors[0].dtype), tensors)
        else:  # an extension type, which only its Python class could put together
            for i, tensor in enumerate(tensors):
                yield f"{key}.{i}", Endpoint(TensorSpec(tensor.shape, tensor.dtype), (tensor,))


class Signature(SignatureBase):
    """Call it with keywords, with a dict, or with the value of its only input.

    It returns a dict of arrays, in the order of `outputs`.
    """

    def __init__(
        self,
        session: Session,
        name: str,
        inputs: Mapping[str, Endpoint],
        outputs: Mapping[str, Endpoint],
        defaults: Mapping[str, Any],
        ignored: frozenset[str] = frozenset(),
    ) -> None:
        self._session = session
        self._name = name
        self._inputs = dict(inputs)
        self._outputs = dict(outputs)
        self._defaults = {key: value for key, value in defaults.items() if key in inputs}
        self._ignored = ignored

    @classmethod
    def _from_proto(cls, session: Session, name: str, proto: Any) -> Signature:
        try:
            inputs = dict(_endpoints(session.graph, proto.inputs))
            outputs = dict(_endpoints(session.graph, proto.outputs))
            defaults = {key: _attrs.read_tensor_proto(t) for key, t in proto.defaults.items()}
        except OpError as error:
            raise _in_context(error, f"signature {name!r}") from None
        return cls(session, name, inputs, outputs, defaults)

    @property
    def name(self) -> str:
        return self._name

    @property
    def inputs(self) -> Mapping[str, TensorSpec]:
        return MappingProxyType({key: item.spec for key, item in self._inputs.items()})

    @property
    def outputs(self) -> Mapping[str, TensorSpec]:
        return MappingProxyType({key: item.spec for key, item in self._outputs.items()})

    @property
    def defaults(self) -> Mapping[str, Any]:
        """The values of the inputs that may be left out."""
        return MappingProxyType({key: value.copy() for key, value in self._defaults.items()})

    def select(self, *names: str) -> Signature:
        """Return a signature with only these outputs. Inputs that they do not need are ignored."""
        if not names:
            raise InvalidArgumentError("select needs the name of at least one output")
        unknown = [name for name in names if not isinstance(name, str) or name not in self._outputs]
        if unknown:
            raise _UnknownNameError(
                f"signature {self._name!r} has no output {list_names(unknown)}; its outputs are "
                f"{list_names(self._outputs)}"
            )
        outputs = {name: self._outputs[name] for name in names}
        fed = frozenset(tensor._port for tensor in self._tensors()[0])
        needed = {tensor._port for item in outputs.values() for tensor in item.tensors}
        for node in upstream([port[0] for port in needed - fed], fed):
            needed.update(node.inputs())
            needed.update((control, 0) for control in node.control_inputs())
        inputs = {
            key: item
            for key, item in self._inputs.items()
            if any(tensor._port in needed for tensor in item.tensors)
        }
        ignored = self._ignored.union(self._inputs).difference(inputs)
        return Signature(self._session, self._name, inputs, outputs, self._defaults, ignored)

    def __repr__(self) -> str:
        return (
            f"<tfcy.Signature {self._name!r} inputs={dict(self.inputs)} "
            f"outputs={dict(self.outputs)}>"
        )

    def _tensors(self) -> tuple[list[Output], list[Output]]:
        """Return the tensors that it feeds and those that it fetches."""
        return (
            [tensor for item in self._inputs.values() for tensor in item.tensors],
            [tensor for item in self._outputs.values() for tensor in item.tensors],
        )

    def _make_plan(self) -> NamedPlan:
        inputs: list[Input] = []
        splitters: list[Any] = []
        for key, item in self._inputs.items():
            label = f"input {key!r}"
            if item.is_dense:
                inputs.append(Input(item.tensors[0], label, item.spec.shape))
                splitters.append(None)
                continue
            parts = ["values", *["row_splits"] * len(item.tensors)]
            if isinstance(item.spec, SparseSpec):
                parts = list(SparseValue._fields)
            for tensor, part in zip(item.tensors, parts, strict=False):
                inputs.append(Input(tensor, f"{label} ({part})", tensor.shape))
            splitters.append(partial(composite.split, label, item.spec))
        return self._session._plan(
            NamedPlan,
            {key: composite.nest(item.spec, item.tensors) for key, item in self._outputs.items()},
            inputs,
            context=f"signature {self._name!r}",
            names=self._inputs,
            splitters=splitters,
            defaults=self._defaults,
            ignored=self._ignored,
        )
