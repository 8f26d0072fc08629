"""`Outline`: the inputs and outputs of a signature, as plain data that refers to no graph."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from tfcy import dtypes, protos, specs
from tfcy._values import composite
from tfcy._values.composite import RaggedSpec, SparseSpec
from tfcy.specs import Shape, TensorSpec

DEFAULT_SIGNATURE = "serving_default"
_HUB_DEFAULT_SIGNATURE = "default"
INFERRED = "tfcy/inferred"  # The method name of a signature that tfcy inferred from the graph.


class GraphTensor(NamedTuple):
    """A tensor of a model's graph: its full name, its dtype's code, its shape and its op's type."""

    name: str
    code: int
    shape: Shape
    op_type: str

    @property
    def dtype(self) -> np.dtype[Any]:
        return dtypes._from_code(self.code)


class Binding(NamedTuple):
    """An input or an output of a signature, and the graph's tensors that carry it."""

    kind: str  # 'dense', 'sparse' or 'ragged'
    shape: Shape
    tensors: tuple[GraphTensor, ...]

    @property
    def spec(self) -> TensorSpec:
        if self.kind == "sparse":
            return SparseSpec(self.shape, self.tensors[1].dtype)
        if self.kind == "ragged":
            return RaggedSpec(self.shape, self.tensors[0].dtype, len(self.tensors) - 1)
        return TensorSpec(self.shape, self.tensors[0].dtype)

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(tensor.name for tensor in self.tensors)

    @property
    def is_dense(self) -> bool:
        return self.kind == "dense"

    def nest(self, parts: list[Any]) -> Any:
        """Return the only part, or the sparse or ragged value that has one for each tensor."""
        return composite.nest(self.spec, tuple(parts))


class Outline(NamedTuple):
    """A signature's name, inputs and outputs.

    `source` is the serialized SignatureDef that they came from, which may have had more of both.
    """

    name: str
    inputs: dict[str, Binding]
    outputs: dict[str, Binding]
    has_defaults: bool
    source: bytes

    def signature_def(self) -> Any:
        """Return a SignatureDef with just these inputs and outputs."""
        definition = protos._parse(self.source, "SignatureDef")
        for key in definition.inputs.keys() - self.inputs.keys():
            del definition.inputs[key]
            definition.defaults.pop(key, None)
        for key in definition.outputs.keys() - self.outputs.keys():
            del definition.outputs[key]
        return definition

    def aliases(self) -> dict[str, str]:
        """Map each input that names the same tensors as an earlier one to that earlier one."""
        first_keys: dict[tuple[str, ...], str] = {}
        firsts = {key: first_keys.setdefault(item.names, key) for key, item in self.inputs.items()}
        return {key: first for key, first in firsts.items() if first != key}

    def fed_inputs(self) -> dict[str, Binding]:
        """Return the inputs without their aliases, so that each tensor occurs once."""
        aliases = self.aliases()
        return {key: item for key, item in self.inputs.items() if key not in aliases}

    def run(self) -> Run:
        return Run(names_in(self.fed_inputs()), names_in(self.outputs))

    def feed_shapes(self) -> tuple[Shape, ...]:
        """Return the shape that each feed of `run` must have."""
        return tuple(
            item.shape if item.is_dense else tensor.shape
            for item in self.fed_inputs().values()
            for tensor in item.tensors
        )

    def with_shapes(self, fetched: dict[str, Shape]) -> Outline:
        """Return a copy whose dense outputs also have these shapes, by their tensors' names."""
        outputs = {
            key: item._replace(shape=specs.merge_shapes(item.shape, fetched[item.names[0]]))
            for key, item in self.outputs.items()
            if item.is_dense and item.names[0] in fetched
        }
        return self._replace(outputs=self.outputs | outputs)


class Run(NamedTuple):
    """The names of the tensors that a run feeds and fetches."""

    feeds: tuple[str, ...]
    fetches: tuple[str, ...]


def names_in(bindings: dict[str, Binding]) -> tuple[str, ...]:
    return tuple(name for item in bindings.values() for name in item.names)


def default_name(names: list[str]) -> str | None:
    """Return which of a model's signatures is its default, if any."""
    for name in (DEFAULT_SIGNATURE, _HUB_DEFAULT_SIGNATURE):
        if name in names:
            return name
    return names[0] if len(names) == 1 else None
