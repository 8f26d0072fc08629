"""Gives each variable under a checkpoint the key that `tf.train.Checkpoint` would give it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from tfcy import protos
from tfcy.building.variables import Variable
from tfcy.errors import InvalidArgumentError
from tfcy.train._optimizers import Optimizer

GRAPH_KEY = "_CHECKPOINTABLE_OBJECT_GRAPH"
_VALUE = "VARIABLE_VALUE"
_SUFFIX = f"/.ATTRIBUTES/{_VALUE}"
_SLOT = "/.OPTIMIZER_SLOT/"


def _children(item: object, path: str) -> Mapping[str, Any]:
    if isinstance(item, Variable):
        return {}
    if isinstance(item, list | tuple):
        return {str(i): part for i, part in enumerate(item)}
    if isinstance(item, Mapping) and all(isinstance(key, str) and key for key in item):
        return {key: item[key] for key in sorted(item)}
    if not hasattr(item, "_children"):
        raise InvalidArgumentError(
            f"a Checkpoint holds variables, optimizers, layers, models, and lists and dicts of "
            f"them by name; {path!r} is a {type(item).__name__}"
        )
    return item._children()


class Tracked:
    """The objects under `root`, each at the shortest path that leads to it."""

    def __init__(self, root: object) -> None:
        self._objects: list[tuple[str, Any]] = [("", root)]
        self._numbers = {id(root): 0}
        self._graph = protos.TrackableObjectGraph()
        for path, item in self._objects:  # it grows meanwhile
            node = self._graph.nodes.add()
            for name, child in _children(item, path).items():
                if id(child) not in self._numbers:
                    step = name.replace(".", "..").replace("/", ".S")
                    self._numbers[id(child)] = len(self._objects)
                    self._objects.append((f"{path}/{step}" if path else step, child))
                node.children.add(node_id=self._numbers[id(child)], local_name=name)
        self.variables: dict[str, Variable] = {}
        for node, (path, item) in zip(self._graph.nodes, self._objects, strict=True):
            if isinstance(item, Variable):
                self._add_value(node, path, item)

    def add_slots(self) -> None:
        """Add the state that the optimizers have for each variable."""
        for path, optimizer in self._of_kind(Optimizer):
            for name, slot in optimizer._slots.items():
                for identity, state in slot.items():
                    if identity not in self._numbers:
                        raise InvalidArgumentError(
                            f"{path!r} has state for {optimizer._trained[identity].name!r}, which "
                            "the Checkpoint must then hold too"
                        )
                    number = self._numbers[identity]
                    self._graph.nodes[self._numbers[id(optimizer)]].slot_variables.add(
                        original_variable_node_id=number,
                        slot_name=name,
                        slot_variable_node_id=len(self._graph.nodes),
                    )
                    where = f"{self._objects[number][0]}{_SLOT}{path}/{name}"
                    self._add_value(self._graph.nodes.add(), where, state)

    def make_slots(self, stored: Mapping[str, object]) -> None:
        """Make the optimizers' state that a checkpoint has values for."""
        optimizers, variables = dict(self._of_kind(Optimizer)), dict(self._of_kind(Variable))
        for key in stored:
            variable, _, rest = key.removesuffix(_SUFFIX).partition(_SLOT)
            path, _, name = rest.rpartition("/")
            if path in optimizers and variable in variables:
                if name not in optimizers[path]._slots:
                    raise InvalidArgumentError(f"{path!r} was another kind of optimizer")
                optimizers[path].build([variables[variable]])

    def check_lengths(self, stored: Mapping[str, object]) -> None:
        """Refuse the first layers of a deeper model. Other things may well be left out."""
        lengths = {path: len(item) for path, item in self._of_kind(list | tuple)}
        for key in stored:
            steps = key.split("/")
            for depth, step in enumerate(steps):
                path = "/".join(steps[:depth])
                if path in lengths and step.isdecimal() and int(step) >= lengths[path]:
                    raise InvalidArgumentError(f"it has more than {lengths[path]} of {path!r}")

    def serialized(self) -> bytes:
        return self._graph.SerializeToString()

    def _of_kind(self, kind: Any) -> list[tuple[str, Any]]:
        return [(path, item) for path, item in self._objects if isinstance(item, kind)]

    def _add_value(self, node: Any, path: str, variable: Variable) -> None:
        node.attributes.add(name=_VALUE, full_name=variable.name, checkpoint_key=path + _SUFFIX)
        self.variables[path + _SUFFIX] = variable


def starts_at_zero(key: str) -> bool:
    """Tell whether a checkpoint may lack this key, by being older than the state's first use."""
    return _SLOT in key or key == f"save_counter{_SUFFIX}"
