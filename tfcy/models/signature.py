"""`Signature`: one way to call a model, with named inputs and outputs."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import cached_property, partial
from types import MappingProxyType
from typing import Any, NamedTuple, NoReturn

from tfcy import protos, specs
from tfcy._batching.methods import BatchMethods
from tfcy._ir.names import producer_name
from tfcy._ir.node import WITH_DEFAULT
from tfcy._ir.op_effects import MAY_WRITE, Effect
from tfcy._ir.seeds import find_unused_seeds
from tfcy._messages import list_names
from tfcy._run.profiles import Profile
from tfcy._run.signature import NamedPlan, SignatureBase
from tfcy._tensorflow import reading
from tfcy._tensorflow.analysis import Port, upstream
from tfcy._values import tensor_protos
from tfcy.errors import InvalidArgumentError, NotFoundError, OpError, UnknownNameError, _in_context
from tfcy.graph import Graph, Output
from tfcy.library import runtime_info
from tfcy.models import composite
from tfcy.models.column_rule import ColumnRule
from tfcy.models.composite import RaggedSpec, SparseSpec, SparseValue
from tfcy.models.definition import INFERRED, tensor_names
from tfcy.session import Input, Session
from tfcy.specs import TensorSpec

_MAX_VARIANTS = 64


class Binding(NamedTuple):
    """An input or an output of a signature: its spec, and the graph's tensors that carry it."""

    spec: TensorSpec
    tensors: tuple[Output, ...]

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(tensor.name for tensor in self.tensors)

    @property
    def is_dense(self) -> bool:
        return type(self.spec) is TensorSpec


class ModelContext(NamedTuple):
    """What the signatures of one model share."""

    session: Session
    initialize: list[str]
    """The ops that set the model up after its variables were restored."""
    options: dict[str, Any]
    """The arguments with which the session was made."""
    entry_points: list[str]
    """The ops and tensors that callers are meant to run."""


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


def _bindings(graph: Graph, infos: Mapping[str, Any]) -> Iterator[tuple[str, Binding]]:
    """Resolve the TensorInfo of each input or output in the graph, in the order of the keys."""
    for key, info in sorted(infos.items()):
        tensors = tuple(map(graph.get_tensor_by_name, tensor_names(info)))
        kind, shape = composite.kind_of(info), composite.declared_shape(info)
        if kind == "sparse":
            yield key, Binding(SparseSpec(shape, tensors[1].dtype), tensors)
        elif kind == "ragged" and len(tensors) > 1:
            yield key, Binding(RaggedSpec(shape, tensors[0].dtype, len(tensors) - 1), tensors)
        else:
            shape = specs.merge_shapes(shape, tensors[0].shape)
            yield key, Binding(TensorSpec(shape, tensors[0].dtype), tensors)


def _graph_values(bindings: Mapping[str, Binding], graph: Graph) -> Mapping[str, Any]:
    """Return the `Output` of each binding, or a sparse or ragged value made of outputs."""
    return MappingProxyType(
        {
            key: composite.nest(spec, tuple(graph.get_tensor_by_name(t.name) for t in tensors))
            for key, (spec, tensors) in bindings.items()
        }
    )


def _find_aliases(inputs: Mapping[str, Binding]) -> dict[str, str]:
    """Map each key that names the same tensors as an earlier key to that earlier one."""
    first_keys: dict[tuple[str, ...], str] = {}
    aliases = {}
    for key, binding in inputs.items():
        first = first_keys.setdefault(binding.names, key)
        if first != key:
            aliases[key] = first
    return aliases


def _part_names(binding: Binding) -> list[str]:
    """Name the tensors of a sparse or ragged value, for error messages."""
    if isinstance(binding.spec, SparseSpec):
        return list(SparseValue._fields)
    return ["values"] + ["row_splits"] * (len(binding.tensors) - 1)


class Signature(SignatureBase, BatchMethods):
    """One way to call a model, with named inputs and outputs.

    Get one from `Model.signatures` or `Model.default_signature`. Call it with keywords, with a
    dict, or with the value of its only required input. It returns a dict of arrays, in the order
    of `outputs`. Any number of threads may call it at once.

    Examples
    --------
    >>> signature = tfcy.load("examples/digits/model").signatures["serving_default"]
    >>> dict(signature.inputs)
    {'image': TensorSpec(shape=(None, 8, 8), dtype=float32)}
    >>> outputs = signature(image=np.zeros((2, 8, 8), np.float32))
    >>> {name: array.shape for name, array in outputs.items()}
    {'digit': (2,), 'probabilities': (2, 10)}
    """

    def __init__(
        self, context: ModelContext, name: str, definition: Any, unavailable: Mapping[str, set[str]]
    ) -> None:
        self._context = context
        self._name = name
        # Copy it, since a part of a message keeps the whole message alive, with its graph.
        self._definition = definition = protos._parse(definition, "SignatureDef")
        self._unavailable = unavailable  # For an output, the op types that have no kernel.
        self._ignored: frozenset[str] = frozenset()  # The inputs that `select` has dropped.
        self._timeout: float | None = None
        # The signatures from `_with_computed_defaults`, by the inputs that they keep.
        self._variants: dict[tuple[str, ...], Signature] = {}
        _flatten_extension_types(definition.inputs)
        _flatten_extension_types(definition.outputs)
        try:
            self._inputs = dict(_bindings(context.session.graph, definition.inputs))
            self._outputs = dict(_bindings(context.session.graph, definition.outputs))
            self._defaults = {
                key: tensor_protos.decode(tensor).copy()
                for key, tensor in definition.defaults.items()
                if key in self._inputs
            }
        except OpError as error:
            raise _in_context(error, f"signature {name!r}") from None
        self._aliases = _find_aliases(self._inputs)

    @property
    def name(self) -> str:
        """The signature's name in its model."""
        return self._name

    @property
    def inputs(self) -> Mapping[str, TensorSpec]:
        """A read-only mapping of each input's name to its `TensorSpec`."""
        return MappingProxyType({key: item.spec for key, item in self._inputs.items()})

    @property
    def outputs(self) -> Mapping[str, TensorSpec]:
        """A read-only mapping of each output's name to its `TensorSpec`."""
        return MappingProxyType({key: item.spec for key, item in self._outputs.items()})

    @property
    def input_tensors(self) -> Mapping[str, Any]:
        """The `Output` in the model's graph for each input, to pass to `tfcy.gradients`."""
        return _graph_values(self._inputs, self._context.session.graph)

    @property
    def output_tensors(self) -> Mapping[str, Any]:
        """The `Output` in the model's graph for each output."""
        return _graph_values(self._outputs, self._context.session.graph)

    @property
    def defaults(self) -> Mapping[str, Any]:
        """A read-only mapping of the inputs that may be left out to their default values."""
        return MappingProxyType({key: value.copy() for key, value in self._defaults.items()})

    def select(self, *names: str) -> Signature:
        """Return a signature that computes only some of the outputs.

        The inputs that those outputs do not need may still be given, and are ignored.

        Parameters
        ----------
        *names : str
            The outputs to keep, in the order in which to return them. If the model came without
            signatures, any tensor of its graph may be named.

        Returns
        -------
        Signature
            A signature of the same model.

        Raises
        ------
        tfcy.errors.InvalidArgumentError
            If no name is given, or one is not an output. In that case it is also a `KeyError`.

        Examples
        --------
        >>> classify = tfcy.load("examples/digits/model").default_signature.select("digit")
        >>> classify(np.load("examples/digits/held_out.npz")["images"][:3])
        {'digit': array([2, 8, 2])}
        """
        if not names:
            raise InvalidArgumentError("select needs the name of at least one output")
        unknown = [name for name in names if not isinstance(name, str) or name not in self._outputs]
        is_inferred = self._definition.method_name == INFERRED
        if unknown and is_inferred and all(map(self._is_in_graph, unknown)):
            definition = protos._parse(self._definition, "SignatureDef")
            for name in unknown:
                definition.outputs[name].name = name
            return Signature(self._context, self._name, definition, self._unavailable).select(
                *names
            )
        if unknown:
            raise UnknownNameError(
                f"signature {self._name!r} has no output {list_names(unknown)}; its outputs are "
                f"{list_names(self._outputs)}"
            )
        outputs = list(dict.fromkeys(names))
        return self._narrowed(self._inputs_needed_by(outputs), outputs)

    def profile(self, /, *args: Any, **inputs: Any) -> Profile:
        """Measure the time of each op in a call, on whichever back end runs it.

        This calls the signature several times, and leaves the model's variables as they were.

        Parameters
        ----------
        *args, **inputs
            The inputs, as for a call.

        Returns
        -------
        list
            A named tuple for each op, slowest first, with the fields `name`, `op_type`, `backend`,
            `seconds` and `absorbed`. The last names the ops that are compiled into the same step,
            and so are part of this time. The list prints as a table.

        Examples
        --------
        >>> signature = tfcy.load("examples/digits/model").default_signature
        >>> profile = signature.profile(image=np.zeros((256, 8, 8), np.float32))
        >>> sorted(op.name for op in profile if op.op_type == "MatMul")
        ['sequential/dense/MatMul', 'sequential/dense_1/MatMul']
        """
        from tfcy.models.profiling import profile  # That module imports this one.

        request = self._plan.request(args, inputs)
        narrowed = self._with_computed_defaults(request) if isinstance(request, Mapping) else None
        return profile(narrowed or self, request)

    def __repr__(self) -> str:
        return (
            f"<tfcy.Signature {self._name!r} inputs={dict(self.inputs)} "
            f"outputs={dict(self.outputs)}>"
        )

    def __reduce__(self) -> NoReturn:
        raise TypeError("a Signature cannot be pickled; pickle its Model, or a Predictor")

    def _is_in_graph(self, name: object) -> bool:
        graph = self._context.session.graph
        return isinstance(name, str) and graph._handle.find(producer_name(name)) is not None

    def _inputs_needed_by(self, outputs: list[str]) -> list[str]:
        fed = frozenset(self._ports()[0])
        needed = {tensor._port for key in outputs for tensor in self._outputs[key].tensors}
        for node in upstream([port[0] for port in needed - fed], fed):
            needed.update(node.inputs())
            needed.update((control, 0) for control in node.control_inputs())
        return [
            key
            for key, item in self._inputs.items()
            if any(tensor._port in needed for tensor in item.tensors)
        ]

    def _narrowed(self, inputs: list[str], outputs: list[str]) -> Signature:
        """Return a copy with only these inputs and outputs, which ignores the other inputs."""
        definition = protos.SignatureDef(
            method_name=self._definition.method_name,
            inputs={key: self._definition.inputs[key] for key in inputs},
            outputs={key: self._definition.outputs[key] for key in outputs},
            defaults={k: v for k, v in self._definition.defaults.items() if k in inputs},
        )
        unavailable = {key: ops for key, ops in self._unavailable.items() if key in outputs}
        narrowed = Signature(self._context, self._name, definition, unavailable)
        narrowed._outputs = {key: narrowed._outputs[key] for key in outputs}
        narrowed._ignored = self._ignored.union(self._inputs).difference(inputs)
        return narrowed

    def _with_computed_defaults(self, given: Mapping[str, object]) -> Signature | None:
        """Return a copy that leaves the inputs missing from `given` to the graph to compute.

        Return None if no input with a computed default is missing.
        """
        absent = self._plan.computed_defaults - {self._aliases.get(key, key) for key in given}
        if not absent:
            return None
        kept = tuple(key for key in self._inputs if self._aliases.get(key, key) not in absent)
        if kept not in self._variants:
            if len(self._variants) >= _MAX_VARIANTS:
                self._variants.clear()
            self._variants[kept] = self._narrowed(list(kept), list(self._outputs))
        return self._variants[kept]

    def _with_timeout(self, seconds: float) -> Signature:
        limited = self._narrowed(list(self._inputs), list(self._outputs))
        limited._timeout = seconds
        return limited

    @cached_property
    def _effects(self) -> Effect:
        """The effects of a call that a caller could notice."""
        if self._unused_seeds:
            return self._all_effects & ~Effect.WRITES
        return self._all_effects

    @cached_property
    def _all_effects(self) -> Effect:
        feeds, fetches = self._ports()
        return self._context.session._analyser.traits(feeds, fetches, []).effects

    @cached_property
    def _unused_seeds(self) -> list[str]:
        """The variables that a call writes, if all are seeds that no signature's result uses."""
        if self._all_effects & MAY_WRITE != Effect.WRITES:
            return []
        graph = self._context.session.graph
        reachable = [graph._element(name, "") for name in self._context.entry_points]
        others = [item._port for item in reachable if isinstance(item, Output)]
        if len(others) < len(reachable):  # An entry point is a training op, which may use anything.
            return []
        _, own = self._ports()
        excerpt = reading.read_excerpt(graph._handle, [], own + others, [])
        fetches = excerpt.fetches
        return find_unused_seeds(excerpt.graph, fetches[: len(own)], fetches[len(own) :])

    def _check_available(self) -> None:
        """Raise if an output needs an op for which TensorFlow has no kernel."""
        if not self._unavailable:
            return
        op_types = sorted(set().union(*self._unavailable.values()))
        message = (
            f"signature {self._name!r}: the output {list_names(sorted(self._unavailable))} "
            f"needs the op {list_names(op_types)}, for which TensorFlow "
            f"{runtime_info().version} has no kernel"
        )
        others = [key for key in self._outputs if key not in self._unavailable]
        if others:
            message += f". The others work: use select({list_names(others)})"
        raise NotFoundError(message)

    def _fed_inputs(self) -> dict[str, Binding]:
        """Return the inputs without their aliases, so that each tensor occurs once."""
        return {key: item for key, item in self._inputs.items() if key not in self._aliases}

    def _tensors(self) -> tuple[list[Output], list[Output]]:
        """Return the tensors that a call feeds, and those that it fetches."""
        feeds = [tensor for item in self._fed_inputs().values() for tensor in item.tensors]
        fetches = [tensor for item in self._outputs.values() for tensor in item.tensors]
        return feeds, fetches

    def _ports(self) -> tuple[list[Port], list[Port]]:
        """Return the ports of `_tensors`."""
        feeds, fetches = self._tensors()
        return [tensor._port for tensor in feeds], [tensor._port for tensor in fetches]

    def _required_inputs(self) -> list[str]:
        """Name the inputs without a default, or all if each has one."""
        keys = list(self._fed_inputs())
        return [key for key in keys if key not in self._defaults] or keys

    def _parses_examples(self) -> bool:
        """Tell whether its only input is strings, and it parses `tf.Example` messages."""
        required = self._required_inputs()
        if len(required) != 1 or not self._inputs[required[0]].spec.dtype.hasobject:
            return False
        feeds, fetches = self._ports()
        nodes = upstream([port[0] for port in fetches], frozenset(feeds))
        op_types = self._context.session._analyser.op_types(nodes)
        return any(name.startswith("Parse") and "Example" in name for name in op_types)

    def _computed_defaults(self) -> list[str]:
        """Name the inputs whose default the graph computes."""
        return [
            key
            for key, item in self._fed_inputs().items()
            if key not in self._defaults and item.tensors[0].op.type == WITH_DEFAULT
        ]

    def _column_rule(self, **options: Any) -> ColumnRule:
        """Return the rule that chooses a table's columns for the inputs."""
        optional = [*self._defaults, *self._computed_defaults()]
        return ColumnRule(self.inputs, optional, self._aliases, self._ignored, **options)

    def _feeds(self, inputs: Mapping[str, Any]) -> dict[Output, Any]:
        """Turn the inputs of a valid call into a `feed_dict`, in the order of `_tensors`."""
        feeds: dict[Output, Any] = {}
        for key, value in self._plan.named(inputs).items():
            item = self._inputs[key]
            parts = [value] if item.is_dense else composite.split(key, item.spec, value)
            feeds.update(zip(item.tensors, parts, strict=True))
        return feeds

    def _make_plan(self) -> NamedPlan:
        self._check_available()
        inputs: list[Input] = []
        splitters: list[Any] = []
        fed = self._fed_inputs()
        for key, item in fed.items():
            label = f"input {key!r}"
            if item.is_dense:
                inputs.append(Input(item.tensors[0], label, item.spec.shape))
                splitters.append(None)
                continue
            for tensor, part in zip(item.tensors, _part_names(item), strict=False):
                inputs.append(Input(tensor, f"{label} ({part})", tensor.shape))
            splitters.append(partial(composite.split, label, item.spec))
        bindings = [*self._inputs.items(), *self._outputs.items()]
        composites = [key for key, item in bindings if not item.is_dense]
        cannot_merge_reason = f"{list_names(composites)} is sparse or ragged" if composites else ""
        return self._context.session._plan(
            NamedPlan,
            dict(_graph_values(self._outputs, self._context.session.graph)),
            inputs,
            timeout=self._timeout,
            context=f"signature {self._name!r}",
            described={
                item.tensors[0]: (f"output {key!r}", item.spec.shape)
                for key, item in self._outputs.items()
            },
            cannot_merge_reason=cannot_merge_reason,
            effects=self._effects,
            names=fed,
            splitters=splitters,
            defaults=self._defaults,
            ignored=self._ignored,
            aliases=self._aliases,
            computed_defaults=self._computed_defaults(),
            spread=composite.make_spreader(self.inputs),
            read_table=self._column_rule().request,
            output_specs={key: item.spec for key, item in self._outputs.items() if item.is_dense},
        )
