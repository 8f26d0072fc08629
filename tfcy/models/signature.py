"""`Signature`: one way to call a model, with named inputs and outputs."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, NoReturn

from tfcy._batching.methods import BatchMethods
from tfcy._ir.op_effects import Effect
from tfcy._messages import list_names
from tfcy._platform.locks import cached_property
from tfcy._run.signature import NamedPlan, SignatureBase
from tfcy._values import composite
from tfcy._values.composite import SparseValue
from tfcy.errors import InvalidArgumentError, OpError, UnknownNameError, _in_context
from tfcy.models.context import ModelContext, PlanRequest, may_decline
from tfcy.models.outline import INFERRED, Binding, Outline, Run, names_in
from tfcy.models.seeds import unused_seeds
from tfcy.specs import TensorSpec

if TYPE_CHECKING:
    from tfcy._run.profiles import Profile
    from tfcy._tables.matching.column_rule import ColumnRule
    from tfcy.graph import Output

_MAX_VARIANTS = 64


def _feed_labels(key: str, binding: Binding) -> list[str]:
    """Name the tensors of an input, for error messages."""
    if binding.is_dense:
        return [f"input {key!r}"]
    ragged_parts = ["values"] + ["row_splits"] * (len(binding.tensors) - 1)
    parts = SparseValue._fields if binding.kind == "sparse" else ragged_parts
    return [f"input {key!r} ({part})" for part in parts]


def _read_defaults(outline: Outline) -> dict[str, Any]:
    from tfcy._values import tensor_protos

    defaults = outline.signature_def().defaults
    try:
        keys = [key for key in defaults if key in outline.inputs]
        return {key: tensor_protos.decode(defaults[key]).copy() for key in keys}
    except OpError as error:
        raise _in_context(error, f"signature {outline.name!r}") from None


class _TableReader:
    """Turns tables into requests. The code for tables is imported only once one comes."""

    def __init__(self, *arguments: Any) -> None:
        self._arguments = arguments

    def rule(self, **options: Any) -> ColumnRule:
        from tfcy._tables.matching.column_rule import ColumnRule

        return ColumnRule(*self._arguments, **options)

    @cached_property
    def _plain_rule(self) -> ColumnRule:
        return self.rule()

    def __call__(self, table: Any) -> Any:
        return self._plain_rule.request(table)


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

    def __init__(self, context: ModelContext, outline: Outline) -> None:
        self._context, self._outline = context, outline
        self._name, self._inputs, self._outputs = outline.name, outline.inputs, outline.outputs
        self._input_specs = {key: item.spec for key, item in outline.inputs.items()}
        self._output_specs = {key: item.spec for key, item in outline.outputs.items()}
        self._defaults = _read_defaults(outline) if outline.has_defaults else {}
        self._aliases = outline.aliases()
        self._ignored: frozenset[str] = frozenset()  # The inputs that `select` has dropped.
        self._timeout: float | None = None
        # The signatures from `_with_computed_defaults`, by the inputs that they keep.
        self._variants: dict[tuple[str, ...], Signature] = {}

    @property
    def name(self) -> str:
        """The signature's name in its model."""
        return self._name

    @property
    def inputs(self) -> Mapping[str, TensorSpec]:
        """A read-only mapping of each input's name to its `TensorSpec`."""
        return MappingProxyType(self._input_specs)

    @property
    def outputs(self) -> Mapping[str, TensorSpec]:
        """A read-only mapping of each output's name to its `TensorSpec`."""
        return MappingProxyType(self._output_specs)

    @property
    def input_tensors(self) -> Mapping[str, Any]:
        """The `Output` in the model's graph for each input, to pass to `tfcy.gradients`."""
        return self._graph_values(self._inputs)

    @property
    def output_tensors(self) -> Mapping[str, Any]:
        """The `Output` in the model's graph for each output."""
        return self._graph_values(self._outputs)

    @property
    def defaults(self) -> Mapping[str, Any]:
        """A read-only mapping of the inputs that may be left out to their default values."""
        return MappingProxyType({key: value.copy() for key, value in self._defaults.items()})

    @property
    def precision(self) -> str:
        """'int8' or 'bfloat16' if some of its ops run in that precision, or else 'float32'."""
        return self._plan.choice.lowered.precision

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
        if (
            unknown
            and self._definition.method_name == INFERRED
            and all(map(self._is_in_graph, unknown))
        ):
            definition = self._outline.signature_def()
            for name in unknown:
                definition.outputs[name].name = name
            widened = self._context.outline(self._name, definition)
            return Signature(self._context, widened).select(*names)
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
        from tfcy.models.profiling import profile

        request = self._plan.request(args, inputs)
        narrowed = self._with_computed_defaults(request) if isinstance(request, Mapping) else None
        timed = narrowed or self
        return profile(self._context, timed._plan_request(), timed._plan, request)

    def __repr__(self) -> str:
        return (
            f"<tfcy.Signature {self._name!r} inputs={dict(self.inputs)} "
            f"outputs={dict(self.outputs)}>"
        )

    def __reduce__(self) -> NoReturn:
        raise TypeError("a Signature cannot be pickled; pickle its Model, or a Predictor")

    @cached_property
    def _definition(self) -> Any:
        return self._outline.signature_def()

    def _is_in_graph(self, name: object) -> bool:
        return isinstance(name, str) and self._context.has_op(name)

    def _graph_values(self, bindings: Mapping[str, Binding]) -> Mapping[str, Any]:
        """Return the `Output` of each binding, or a sparse or ragged value made of outputs."""
        tensor = self._context.tensor
        return MappingProxyType(
            {key: item.nest(list(map(tensor, item.names))) for key, item in bindings.items()}
        )

    def _inputs_needed_by(self, outputs: list[str]) -> list[str]:
        feeds = self._outline.run().feeds
        fetches = names_in({key: self._outputs[key] for key in outputs})
        excerpt = self._context.excerpt(Run(feeds, fetches))
        fed = zip(feeds, excerpt.feeds, strict=True)
        needed = {name for name, value in fed if value.producer.successors()}.union(fetches)
        return [key for key, item in self._inputs.items() if needed.intersection(item.names)]

    def _narrowed(self, inputs: list[str], outputs: list[str]) -> Signature:
        """Return a copy with only these inputs and outputs, which ignores the other inputs."""
        outline = self._outline._replace(
            inputs={key: item for key, item in self._inputs.items() if key in inputs},
            outputs={key: self._outputs[key] for key in outputs},
        )
        narrowed = Signature(self._context, outline)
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

    def _call_unless_declined(self, request: Mapping[str, object]) -> dict[str, Any] | None:
        """Call it, or return None where only the interpreter could give a result or an error."""
        token = may_decline.set(self._context)
        try:
            return self(request)
        finally:
            may_decline.reset(token)

    def _with_timeout(self, seconds: float) -> Signature:
        limited = self._narrowed(list(self._inputs), list(self._outputs))
        limited._timeout = seconds
        return limited

    @cached_property
    def _effects(self) -> Effect:
        """The effects of a call that a caller could notice."""
        if unused_seeds(self._context, self._outline.run()):
            return self._all_effects & ~Effect.WRITES
        return self._all_effects

    @cached_property
    def _all_effects(self) -> Effect:
        return self._context.effects(self._outline.run())

    def _lacks_kernels(self) -> bool:
        return bool(self._context.missing_kernels(names_in(self._outputs)))

    def _check_available(self) -> None:
        self._context.check_available(self._outline)

    def _fed_inputs(self) -> dict[str, Binding]:
        return self._outline.fed_inputs()

    def _required_inputs(self) -> list[str]:
        """Name the inputs without a default, or all if each has one."""
        keys = list(self._fed_inputs())
        return [key for key in keys if key not in self._defaults] or keys

    def _parses_examples(self) -> bool:
        """Tell whether its only input is strings, and it parses `tf.Example` messages."""
        required = self._required_inputs()
        if len(required) != 1 or not self._inputs[required[0]].spec.dtype.hasobject:
            return False
        graph = self._context.excerpt(self._outline.run()).graph
        op_types = {node.op for node in graph.with_bodies(graph)}
        return any(name.startswith("Parse") and "Example" in name for name in op_types)

    def _computed_defaults(self) -> list[str]:
        """Name the inputs whose default the graph computes."""
        return [
            key
            for key, item in self._fed_inputs().items()
            if key not in self._defaults and item.tensors[0].op_type == "PlaceholderWithDefault"
        ]

    def _column_rule(self, **options: Any) -> ColumnRule:
        """Return the rule that chooses a table's columns for the inputs."""
        return self._table_reader().rule(**options)

    def _table_reader(self) -> _TableReader:
        optional = [*self._defaults, *self._computed_defaults()]
        return _TableReader(self.inputs, optional, self._aliases, self._ignored)

    def _feeds(self, inputs: Mapping[str, Any]) -> dict[Output, Any]:
        """Turn the inputs of a valid call into a `feed_dict`, in the order of the feeds."""
        feeds: dict[Output, Any] = {}
        for key, value in self._plan.named(inputs).items():
            item = self._inputs[key]
            parts = [value] if item.is_dense else composite.split(key, item.spec, value)
            feeds.update(zip(map(self._context.tensor, item.names), parts, strict=True))
        return feeds

    def _make_plan(self) -> NamedPlan:
        return self._context.plan(self._plan_request())

    def _plan_request(self) -> PlanRequest:
        fed = self._fed_inputs()
        bindings = [*self._inputs.items(), *self._outputs.items()]
        composites = [key for key, item in bindings if not item.is_dense]
        by_name = {
            "names": fed,
            "splitters": [
                None if item.is_dense else partial(composite.split, f"input {key!r}", item.spec)
                for key, item in fed.items()
            ],
            "defaults": self._defaults,
            "ignored": self._ignored,
            "aliases": self._aliases,
            "computed_defaults": self._computed_defaults(),
            "spread": composite.make_spreader(self.inputs),
            "read_table": self._table_reader(),
            "output_specs": {
                key: item.spec for key, item in self._outputs.items() if item.is_dense
            },
        }
        return PlanRequest(
            self._outline,
            [label for key, item in fed.items() for label in _feed_labels(key, item)],
            self._timeout,
            self._effects,
            f"{list_names(composites)} is sparse or ragged" if composites else "",
            by_name,
        )
