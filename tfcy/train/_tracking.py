"""Gives each variable under a checkpoint the key that `tf.train.Checkpoint` would give it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from tfcy import protos
from tfcy.building.variables import Variable
from tfcy.errors import InvalidArgumentError
from tfcy.train._optimizers import Optimizer

_GRAPH_KEY = "_CHECKPOINTABLE_OBJECT_GRAPH"
_VALUE, _KIND = "VARIABLE_VALUE", "OPTIMIZER_KIND"


def _children(item: object, path: str) -> Mapping[str, Any]:
    if isinstance(item, Variable):
        return {}
    if isinstance(item, list | tuple):
        return {str(i): part for i, part in enumerate(item)}
    if isinstance(item, Mapping) and all(isinstance(key, str) and key for key in item):
        return {key: item[key] for key in sorted(item)}
    if not hasattr(item, "_children"):
        raise InvalidArgumentError(
            f"a Checkpoint holds variables, optimizers, layers, models, and lists of them or "
            f"dicts with names for keys; {path!r} is a {type(item).__name__}"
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

    def to_write(self) -> dict[str, Variable | bytes]:
        """Return the checkpoint's content by key, the description of the objects first."""
        values: dict[str, Variable | bytes] = {}

        def add(node: Any, path: str, value: Variable | bytes, name: str = _VALUE) -> None:
            key = f"{path}/.ATTRIBUTES/{name}"
            node.attributes.add(name=name, full_name=getattr(value, "name", ""), checkpoint_key=key)
            values[key] = value

        nodes = self._graph.nodes
        for number, (path, item) in enumerate(self._objects):
            if isinstance(item, Variable):
                add(nodes[number], path, item)
            elif isinstance(item, Optimizer):
                add(nodes[number], path, item._kind.encode(), _KIND)
                for original, name, state in self._slots(path, item):
                    nodes[number].slot_variables.add(
                        original_variable_node_id=original,
                        slot_name=name,
                        slot_variable_node_id=len(nodes),
                    )
                    where = f"{self._objects[original][0]}/.OPTIMIZER_SLOT/{path}/{name}"
                    add(nodes.add(), where, state)
        return {_GRAPH_KEY: self._graph.SerializeToString(), **values}

    def to_read(self, stored: Mapping[str, Any]) -> list[tuple[Variable, str | None]]:
        """Return each variable's key, or None if it was still zero. Make the optimizers' state."""
        if _GRAPH_KEY not in stored:
            raise InvalidArgumentError("it has only names; read those with tfcy.load_checkpoint")
        described = protos._parse(stored[_GRAPH_KEY].numpy().item(), "TrackableObjectGraph")
        nodes = dict(enumerate(described.nodes))
        theirs = self._match(nodes)
        found: list[tuple[Variable, str | None]] = []
        for number, (path, item) in enumerate(self._objects):
            node = nodes.get(theirs.get(number, -1))
            if isinstance(item, Variable):
                if (key := _key(node, _VALUE)) is None and path.rpartition("/")[
                    2
                ] != "save_counter":
                    raise InvalidArgumentError(f"it has no variable {path!r}")
                found.append((item, key))
            elif isinstance(item, Optimizer):
                if (key := _key(node, _KIND)) is None:
                    raise InvalidArgumentError(f"it has no optimizer {path!r}")
                if (kind := stored[key].numpy().item()) != item._kind.encode():
                    raise InvalidArgumentError(f"{path!r} was another kind of optimizer, {kind!r}")
                found += self._find_slots(path, item, node, nodes, theirs)
            elif isinstance(item, list | tuple) and node and len(node.children) > len(item):
                # Other things may well be left out, but not the last layers of a model.
                raise InvalidArgumentError(f"it has more than {len(item)} of {path!r}")
            elif hasattr(item, "weights") and node:  # nor a layer's bias
                own = {"optimizer", *(c.local_name for c in self._graph.nodes[number].children)}
                if extra := [c.local_name for c in node.children if c.local_name not in own]:
                    raise InvalidArgumentError(f"it has {extra[0]!r} in {path!r}, which has none")
        return found

    def _match(self, nodes: dict[int, Any]) -> dict[int, int]:
        """Pair our objects with the stored ones, along any path that both have."""
        theirs, pending = {0: 0}, [0]
        for number in pending:
            children = getattr(nodes.get(theirs[number]), "children", ())
            by_name = {child.local_name: child.node_id for child in children}
            for child in self._graph.nodes[number].children:
                if child.local_name in by_name and child.node_id not in theirs:
                    theirs[child.node_id] = by_name[child.local_name]
                    pending.append(child.node_id)
        return theirs

    def _find_slots(
        self, path: str, optimizer: Optimizer, node: Any, nodes: Any, theirs: dict[int, int]
    ) -> list[tuple[Variable, str | None]]:
        keys = {
            (slot.original_variable_node_id, slot.slot_name): _key(
                nodes.get(slot.slot_variable_node_id), _VALUE
            )
            for slot in node.slot_variables
        }
        trained = {original for original, _ in keys}
        optimizer.build(self._objects[ours][1] for ours in theirs if theirs[ours] in trained)
        return [
            (state, keys.get((theirs.get(original), name)))
            for original, name, state in self._slots(path, optimizer)
        ]

    def _slots(self, path: str, optimizer: Optimizer) -> Iterator[tuple[int, str, Variable]]:
        for name, slot in optimizer._slots.items():
            for identity, state in slot.items():
                if identity not in self._numbers:
                    raise InvalidArgumentError(
                        f"{path!r} has state for {optimizer._trained[identity].name!r}, which the "
                        "Checkpoint must then hold too"
                    )
                yield self._numbers[identity], name, state


def _key(node: Any, attribute: str) -> str | None:
    listed = getattr(node, "attributes", ())
    return next((item.checkpoint_key for item in listed if item.name == attribute), None)
