"""The compiled entry points of a signature, which takes its inputs by name."""

cimport numpy as cnp

from tfcy._feed cimport Feed, FeedSpec, prepare

from collections.abc import Mapping

from tfcy._messages import list_names
from tfcy.errors import InvalidArgumentError

cnp.import_array()


cdef class NamedPlan(Plan):
    """Takes a mapping of input names to values, or the value of the only required input.

    An input's splitter, if it has one, turns its value into one for each of several feeds. The
    names in `ignored` may be given, and are not used.
    """

    def __cinit__(self, *_plan, names, splitters, defaults, ignored, **_options):
        self.names = tuple(names)
        self.splitters = tuple(splitters)
        self.defaults = dict(defaults)
        self.accepted = frozenset(self.names).union(ignored)

    cdef int bind(self, request, Feed* feeds) except -1:
        cdef dict given = request if type(request) is dict else by_name(self, request)
        cdef Py_ssize_t i, used = 0, position = 0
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

    cdef object wrong_names(self, dict given):
        unknown = [name for name in given if name not in self.accepted]
        missing = [name for name in self.names if name not in given and name not in self.defaults]
        problems = [f"got unknown input {list_names(unknown)}"] if unknown else []
        if missing:
            problems.append(f"is missing input {list_names(missing)}")
        return InvalidArgumentError(
            f"{self.context} {' and '.join(problems)}; its inputs are {list_names(self.names)}"
        )


cdef object ABSENT = object()


cdef dict by_name(NamedPlan plan, request):
    if not cnp.PyArray_Check(request) and isinstance(request, Mapping):
        return dict(request)
    if len(plan.names) == 1:
        return {plan.names[0]: request}
    required = [name for name in plan.names if name not in plan.defaults]
    if len(required) != 1:
        raise InvalidArgumentError(
            f"{plan.context} got a value without a name, but its inputs are "
            f"{list_names(plan.names)}; pass them as keywords or in a dict"
        )
    return {required[0]: request}


cdef class SignatureBase:
    """The part of `Signature` that every call passes through."""

    cdef NamedPlan plan(self):
        if self._cached_plan is None:
            self._cached_plan = <NamedPlan?>self._make_plan()
        return self._cached_plan

    def __call__(self, *args, **inputs):
        cdef NamedPlan plan = self.plan()
        if not args:
            return plan.run(inputs, plan.route, NULL)
        if len(args) > 1:
            raise InvalidArgumentError(
                f"{plan.context} got {len(args)} values without names; pass its inputs "
                f"({list_names(plan.names)}) as keywords or in a dict"
            )
        if not inputs:
            return plan.run(args[0], plan.route, NULL)
        cdef dict given = by_name(plan, args[0])
        twice = [name for name in inputs if name in given]
        if twice:
            raise InvalidArgumentError(f"{plan.context} got input {list_names(twice)} twice")
        return plan.run({**given, **inputs}, plan.route, NULL)

    def run_batch(self, requests):
        """Run each dict of inputs in order, in one release of the GIL, and list the results.

        An error has the position of the request that failed in its message and in `index`.
        """
        if isinstance(requests, Mapping):
            raise InvalidArgumentError("run_batch takes a list of requests, not a single dict")
        return self.plan().run_many(requests)

    @property
    def executor(self):
        """How it runs: 'single', 'inline' or 'pool'."""
        return self.plan().route.executor
