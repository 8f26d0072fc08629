# cython: boundscheck=False, wraparound=False
"""The compiled entry points of a signature, which takes its inputs by name."""

cimport cython
from cpython.contextvars cimport get_value_no_default
from cpython.object cimport PyObject

cimport numpy as cnp

from tfcy._platform.vectorcall cimport (
    PyObject_Vectorcall,
    PyVectorcall_NARGS,
    call_by_tuple,
    enable_vectorcall,
    is_overridden,
)
from tfcy._values.destinations cimport Destinations
from tfcy._values.feed cimport Feed, FeedSpec, prepare
from tfcy._values.nest cimport Nest

import sys
from collections.abc import Mapping
from contextvars import ContextVar

import numpy as np

from tfcy._messages import list_names
from tfcy._run.plan import to_thread
from tfcy._tables.columns.containers import is_table
from tfcy._values.convert import as_array
from tfcy.errors import InvalidArgumentError

cnp.import_array()

# During a trace, this holds a function that adds a signature's call to the traced graph. It is
# called instead of running the signature.
call_in_trace = ContextVar("call_in_trace", default=None)
cdef object tracer_variable = call_in_trace


cdef class NamedPlan(Plan):
    """A plan whose request maps input names to values, or is the only required input's value.

    Parameters
    ----------
    names : iterable of str
        The inputs, in the order of their feeds.
    splitters : iterable
        For each input, None if it is dense, or else a function that gives a value for each feed.
    defaults : mapping
        The values of the inputs that may be left out.
    ignored : iterable of str
        Names that a request may have, but that are not used.
    aliases : mapping
        Further names for inputs, each with the one in `names`.
    computed_defaults : iterable of str
        The inputs that the graph computes if they are not fed. A call without them needs another
        plan.
    spread : callable or None
        Rewrites each request first; see `tfcy._values.composite.make_spreader`.
    read_table : callable
        Turns a table into a mapping of inputs.
    output_specs : mapping
        The `TensorSpec` of each dense output.
    """

    def __cinit__(
        self, *_plan, names, splitters, defaults, ignored, aliases, computed_defaults, spread,
        read_table, output_specs, **_options,
    ):
        self.aliases = dict(aliases)
        self.computed_defaults = frozenset(computed_defaults)
        self.names = tuple(map(sys.intern, names))
        self.splitters = tuple(splitters)
        self.defaults = dict(defaults)
        self.accepted = frozenset(self.names).union(ignored)
        self.spread = spread
        self.read_table = read_table
        self.dense_outputs = {
            name: ((<Nest>child).index, output_specs[name].dtype, output_specs[name].shape)
            for name, child in zip(self.nest.keys, self.nest.children)
            if name in output_specs
        }
        self.all_dense = not any(self.splitters)

    cdef int bind(self, request, Feed* feeds) except -1:
        cdef dict given = request if type(request) is dict else by_name(self, request)
        cdef Py_ssize_t i, used = 0, position = 0
        if self.spread is not None:
            given = self.spread(given)
        if self.aliases:
            given = without_aliases(self, given)
        for i in range(len(self.names)):
            value = given.get(self.names[i], ABSENT)
            if value is not ABSENT:
                used += 1
            else:
                value = self.defaults.get(self.names[i], ABSENT)
                if value is ABSENT:
                    raise self.wrong_names(given)
            splitter = self.splitters[i]
            if splitter is None:
                prepare(&feeds[position], value, <FeedSpec>self.specs[position])
                position += 1
                continue
            for part in splitter(value):
                prepare(&feeds[position], part, <FeedSpec>self.specs[position])
                position += 1
        if used != len(given) and not self.accepted.issuperset(given):
            raise self.wrong_names(given)
        return 0

    cpdef request(self, tuple args, dict inputs):
        if not args:
            return inputs
        if len(args) > 1:
            raise InvalidArgumentError(
                f"{self.context} got {len(args)} values without names; pass its inputs "
                f"({list_names(self.names)}) as keywords or in a dict"
            )
        if not inputs:
            return args[0]
        cdef dict given = by_name(self, args[0])
        twice = [name for name in inputs if name in given]
        if twice:
            raise InvalidArgumentError(f"{self.context} got input {list_names(twice)} twice")
        return {**given, **inputs}

    def named(self, request):
        """Return the value of each input by name. This checks the names, but not the values."""
        cdef dict given = {**self.defaults, **without_aliases(self, by_name(self, request))}
        if not self.accepted.issuperset(given) or not given.keys() >= set(self.names):
            raise self.wrong_names(given)
        return {name: given[name] for name in self.names}

    cdef object wrong_names(self, dict given):
        """Return the error for a request that has unknown inputs, or lacks some."""
        unknown = [name for name in given if name not in self.accepted]
        missing = [name for name in self.names if name not in given and name not in self.defaults]
        problems = []
        if unknown:
            problems.append(f"got unknown input {list_names(unknown)}")
        if missing:
            problems.append(f"is missing input {list_names(missing)}")
        return InvalidArgumentError(
            f"{self.context} {' and '.join(problems)}; its inputs are {list_names(self.names)}"
        )


cdef object ABSENT = object()


cdef dict without_aliases(NamedPlan plan, dict given):
    """Return the inputs under their main names. An input that is given twice must be the same."""
    cdef dict plain = {name: value for name, value in given.items() if name not in plan.aliases}
    for alias, name in plan.aliases.items():
        value = given.get(alias, ABSENT)
        if value is not ABSENT and not have_equal_values(plain.setdefault(name, value), value):
            raise InvalidArgumentError(
                f"{plan.context} got different values for {name!r} and {alias!r}, which are one "
                "input; give either"
            )
    return plain


cdef bint have_equal_values(first, second) except -1:
    if first is second:
        return True
    first, second = as_array(first, None), as_array(second, None)
    are_floats = first.dtype.kind == "f" and second.dtype.kind == "f"
    return np.array_equal(first, second, equal_nan=are_floats)


cdef dict by_name(NamedPlan plan, request):
    """Turn a mapping, a table or the value of the only required input into a dict of inputs."""
    if not cnp.PyArray_Check(request):
        if isinstance(request, Mapping):
            return dict(request)
        if is_table(request):
            return plan.read_table(request)
    if len(plan.names) == 1:
        return {plan.names[0]: request}
    required = [name for name in plan.names if name not in plan.defaults]
    if len(required) > 1:
        required = [name for name in required if name not in plan.computed_defaults]
    if len(required) != 1:
        raise InvalidArgumentError(
            f"{plan.context} got a value without a name, but its inputs are "
            f"{list_names(plan.names)}; pass them as keywords or in a dict"
        )
    return {required[0]: request}


cdef Destinations destinations_for(NamedPlan plan, out):
    """Check the names in the `out` argument of `Signature.run`, and wrap its arrays."""
    if type(out) is not dict and not isinstance(out, Mapping):
        if len(plan.nest.keys) != 1:
            raise InvalidArgumentError(
                f"out must map names to arrays, since the outputs are {list_names(plan.nest.keys)}"
            )
        out = {plan.nest.keys[0]: out}
    for name in out:
        if name not in plan.dense_outputs:
            raise InvalidArgumentError(
                f"{plan.context} has no dense output {name!r} for `out`; it has "
                f"{list_names(plan.dense_outputs)}"
            )
    return Destinations(out, plan.dense_outputs, plan.result_count)


cdef class SignatureBase:
    """The compiled part of `Signature`, which every call passes through."""

    def __cinit__(self, *_args, **_options):
        self.vectorcall = <void*>vectorcall_signature
        enable_vectorcall(self, SignatureBase, &self.vectorcall)

    cdef NamedPlan plan(self):
        """Return the plan, which the first use makes."""
        if self._cached_plan is None:
            made = <NamedPlan?>self._make_plan()
            # The first plan must stay: without a GIL, another thread may be reading it.
            with cython.critical_section(self):
                if self._cached_plan is None:
                    self._cached_plan = made
        return self._cached_plan

    def __call__(self, *args, **inputs):
        """Compute the outputs from the inputs. All but the briefest runs release the GIL.

        Parameters
        ----------
        *args : mapping, table or array-like
            At most one argument: a mapping of names to values, a table with columns for the
            inputs, or the value of the only required input.
        **inputs : array-like
            Inputs by name. Those that have a default may be left out.

        Returns
        -------
        dict
            The value of each output, in the order of `outputs`.

        Raises
        ------
        tfcy.errors.InvalidArgumentError
            If an input is missing or unknown, or has the wrong dtype or shape.
        tfcy.errors.DeadlineExceededError
            If the run outlasts the model's timeout.
        tfcy.errors.FailedPreconditionError
            If the model is closed.
        tfcy.errors.NotFoundError
            If TensorFlow has no kernel for an op that an output needs.
        tfcy.errors.OpError
            If an op fails. The subclass is that of TensorFlow's status code.

        Examples
        --------
        >>> signature = tfcy.load("examples/digits/model").default_signature
        >>> images = np.load("examples/digits/held_out.npz")["images"][:3]
        >>> signature(image=images)["digit"]
        array([2, 8, 2])
        >>> signature({"image": images})["digit"]
        array([2, 8, 2])
        >>> signature(images)["digit"]
        array([2, 8, 2])
        """
        cdef NamedPlan plan = self.plan()
        if plan.computed_defaults:
            given = by_name(plan, plan.request(args, inputs))
            if (narrowed := self._with_computed_defaults(given)) is not None:
                return narrowed(given)
        if (tracer := get_value_no_default(tracer_variable)) is not None:
            return tracer(self, plan.named(plan.request(args, inputs)))
        return plan.run(plan.request(args, inputs), NULL, plan.executable, NULL)

    def run(self, inputs, out=None):
        """Call the signature, and write the results into arrays that you provide.

        Parameters
        ----------
        inputs : mapping, table or array-like
            The inputs by name, or the value of the only required input.
        out : mapping of str to numpy.ndarray, or numpy.ndarray, optional
            An array for any of the outputs, with that output's dtype and shape. An array without
            a name is for the only output. If the model itself fails, they may be partly written.

        Returns
        -------
        dict
            Every output. For a name in `out`, the value is the array that you gave.

        Raises
        ------
        tfcy.errors.InvalidArgumentError
            If an input or an array in `out` does not fit. No array has been changed then.
        tfcy.errors.OpError
            If the run fails, as for a call.

        Examples
        --------
        >>> signature = tfcy.load("examples/digits/model").default_signature
        >>> images = np.load("examples/digits/held_out.npz")["images"]
        >>> digits = np.full(5, -1, np.int64)
        >>> outputs = signature.run({"image": images[:3]}, out={"digit": digits[:3]})
        >>> digits
        array([ 2,  8,  2, -1, -1])
        """
        if out is None:
            return self(inputs)
        cdef NamedPlan plan = self.plan()
        if plan.computed_defaults:
            inputs = by_name(plan, inputs)
            if (narrowed := self._with_computed_defaults(inputs)) is not None:
                return narrowed.run(inputs, out)
        if get_value_no_default(tracer_variable) is not None:
            raise InvalidArgumentError("a traced function has no arrays to write `out` into")
        return plan.run(inputs, NULL, plan.executable, NULL, destinations_for(plan, out))

    async def run_async(self, /, *args, **inputs):
        """Call the signature on a thread of the event loop's default executor.

        Cancelling the `await` does not stop the run. For many small concurrent requests, a
        `Batcher` is faster.

        Parameters
        ----------
        *args, **inputs
            The inputs, as for a call.

        Returns
        -------
        dict
            The value of each output.

        Examples
        --------
        >>> import asyncio
        >>> signature = tfcy.load("examples/digits/model").default_signature
        >>> async def classify(images):
        ...     outputs = await signature.run_async(image=images)
        ...     return outputs["digit"]
        >>> asyncio.run(classify(np.load("examples/digits/held_out.npz")["images"][:3]))
        array([2, 8, 2])
        """
        return await to_thread(self, *args, **inputs)

    @property
    def _plan(self):
        return self.plan()

    @property
    def backend(self):
        """The back end that runs it: 'compiled', 'tensorflow', or 'mixed' for some of each."""
        return self.plan().executable.backend

    def explain(self):
        """Describe which ops run on which back end, whether requests can be merged, and why.

        Returns
        -------
        str
            Several lines for a person to read.

        Examples
        --------
        >>> print(tfcy.load("examples/digits/model").default_signature.explain())
        All ... ops are covered, and are compiled into 5 step(s) for ...
          softmax: sequential/dense_1/Softmax
          ...
        Its rows are independent, so requests can be merged.
        """
        return self.plan()._describe()

    @property
    def executor(self):
        """The executor with which TensorFlow runs it, or would: 'single', 'inline' or 'pool'."""
        return self.plan().executable.executor


cdef enum:
    MAX_VECTORCALL_KEYWORDS = 16


cdef object vectorcall_signature(
    SignatureBase self, PyObject** args, size_t flags, PyObject* names
):
    """Run the common forms of a call without building a tuple or a dict of its arguments."""
    if is_overridden(self, SignatureBase) or get_value_no_default(tracer_variable) is not None:
        return call_by_tuple(self, args, flags, names)
    cdef NamedPlan plan = self.plan()
    cdef Py_ssize_t positional = PyVectorcall_NARGS(flags)
    cdef PyObject* values[MAX_VECTORCALL_KEYWORDS]
    if names == NULL and positional == 1 and not plan.computed_defaults:
        if plan.all_dense and plan.feed_count == 1 and cnp.PyArray_Check(<object>args[0]):
            return plan.run(None, args, plan.executable, NULL)
        return plan.run(<object>args[0], NULL, plan.executable, NULL)
    if names != NULL and positional == 0 and order_keywords(plan, <tuple>names, args, values):
        return plan.run(None, values, plan.executable, NULL)
    return call_by_tuple(self, args, flags, names)


cdef bint order_keywords(NamedPlan plan, tuple names, PyObject** args, PyObject** values) noexcept:
    """Put keyword arguments into `values` in the plan's order, if they are exactly its inputs.

    The names are compared by identity, because Python interns the keywords in source code, and the
    plan interns its own. A call with other strings takes the slower path.
    """
    cdef Py_ssize_t i, j, count = len(names)
    if not plan.all_dense or count != plan.feed_count or count > MAX_VECTORCALL_KEYWORDS:
        return False
    for i in range(count):
        for j in range(count):
            if <PyObject*>names[j] == <PyObject*>plan.names[i]:
                values[i] = args[j]
                break
        else:
            return False
    return True


cdef class ModelBase:
    """The compiled part of `Model`, which passes a call on to the default signature."""

    def __cinit__(self, *_args, **_options):
        self.vectorcall = <void*>vectorcall_model
        enable_vectorcall(self, ModelBase, &self.vectorcall)

    def __call__(self, *args, **inputs):
        """Call the default signature.

        Parameters
        ----------
        *args, **inputs
            The inputs, as for a call of a `Signature`.

        Returns
        -------
        dict
            The value of each output.

        Raises
        ------
        tfcy.errors.InvalidArgumentError
            If the model has no default signature, or the inputs do not fit it.
        tfcy.errors.OpError
            If the run fails, as for a call of a `Signature`.
        """
        return self.default_signature(*args, **inputs)

    async def run_async(self, /, *args, **inputs):
        """Call the default signature on a thread of the event loop's default executor.

        Parameters
        ----------
        *args, **inputs
            The inputs, as for a call of a `Signature`.

        Returns
        -------
        dict
            The value of each output.

        Examples
        --------
        >>> import asyncio
        >>> model = tfcy.load("examples/digits/model")
        >>> images = np.load("examples/digits/held_out.npz")["images"]
        >>> asyncio.run(model.run_async(image=images[:3]))["digit"]
        array([2, 8, 2])
        """
        return await self.default_signature.run_async(*args, **inputs)


cdef object vectorcall_model(ModelBase self, PyObject** args, size_t flags, PyObject* names):
    if self._default is None or is_overridden(self, ModelBase):
        return call_by_tuple(self, args, flags, names)
    return PyObject_Vectorcall(self._default, args, flags, names)
