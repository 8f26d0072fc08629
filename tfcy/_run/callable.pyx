"""The compiled entry points of a session: its callables, and `run` with its cache of them."""

from cpython.object cimport PyObject

from tfcy._backends.executable cimport Executable
from tfcy._libtf.status cimport Buffer
from tfcy._platform.vectorcall cimport (
    PyVectorcall_NARGS,
    call_by_tuple,
    enable_vectorcall,
    is_overridden,
)
from tfcy._values.nest cimport add_fingerprint

from collections.abc import Mapping

from tfcy._run.plan import to_thread
from tfcy.errors import InvalidArgumentError


cdef enum:
    MAX_CACHED_PLANS = 1024


cdef class CallableBase(Plan):
    """The part of a session's callable that every call passes through."""

    def __cinit__(self, *_plan, **_options):
        self.vectorcall = <void*>call_in_place
        enable_vectorcall(self, CallableBase, &self.vectorcall)

    def __call__(self, *values):
        return self.run(values, NULL, self.executable, NULL)

    async def run_async(self, *values):
        """Run on a thread of the event loop's default executor."""
        return await to_thread(self, *values)

    @property
    def _plan(self):
        return self

    @property
    def backend(self):
        """What runs it: 'compiled', 'tensorflow', or 'mixed' for some of each."""
        return self.executable.backend

    def explain(self):
        """Return a text that says which ops run where, whether requests merge, and why."""
        return self._describe()

    @property
    def executor(self):
        """How TensorFlow runs it, or would: 'single', 'inline' or 'pool'."""
        return self.executable.executor


cdef object call_in_place(CallableBase self, PyObject** args, size_t flags, PyObject* names):
    if is_overridden(self, CallableBase):
        return call_by_tuple(self, args, flags, names)
    if names == NULL and PyVectorcall_NARGS(flags) == self.feed_count:
        return self.run((), args, self.executable, NULL)
    return call_by_tuple(self, args, flags, names)


cdef class SessionBase:
    """The part of `Session` that every run passes through."""

    cdef dict plans

    def __cinit__(self, *_args, **_options):
        self.plans = {}

    def run(self, fetches, feed_dict=None, options=None, run_metadata=None, *, timeout=None):
        """Compute `fetches`, and return the results in the same structure.

        A fetch is an `Output`, an `Operation`, the name of either, or any nest of lists, tuples
        and dicts of them. An op gives None. `feed_dict` maps outputs or their names to values.
        `options` is a `RunOptions`, `run_metadata` a `RunMetadata` to fill, and `timeout` a
        number of seconds.
        """
        cdef list tokens = [], values = []
        add_fingerprint(fetches, tokens, 0)
        cdef Py_ssize_t first_feed = len(tokens)
        if type(feed_dict) is dict:
            for key, value in (<dict>feed_dict).items():
                add_feed(key, value, tokens, values)
        elif isinstance(feed_dict, Mapping):
            for key, value in feed_dict.items():
                add_feed(key, value, tokens, values)
        elif feed_dict is not None:
            raise InvalidArgumentError(f"feed_dict must be a dict, got {type(feed_dict).__name__}")

        cdef tuple fingerprint = tuple(tokens)
        cdef CallableBase plan
        try:
            plan = self.plans.get(fingerprint)
        except TypeError:  # an unhashable fetch, which make_callable will describe
            plan = None
        if plan is None:
            plan = self.make_callable(fetches, tokens[first_feed:])
            if len(self.plans) >= MAX_CACHED_PLANS:
                self.plans.clear()
            self.plans[fingerprint] = plan

        cdef Executable executable = plan.executable
        if options is not None or timeout is not None or run_metadata is not None:
            executable = <Executable?>plan.choice.for_run(
                options, timeout, run_metadata is not None
            )
        if run_metadata is None:
            return plan.run(values, NULL, executable, NULL)
        if not hasattr(run_metadata, "ParseFromString"):
            raise InvalidArgumentError(
                "run_metadata must be a RunMetadata message to fill, such as "
                f"tfcy.protos.RunMetadata(), got {type(run_metadata).__name__}"
            )
        cdef Buffer metadata = Buffer()
        results = plan.run(values, NULL, executable, metadata.ptr)
        run_metadata.ParseFromString(metadata.read())
        return results


cdef int add_feed(key, value, list keys, list values) except -1:
    if not isinstance(key, tuple):
        keys.append(key)
        values.append(value)
    elif not isinstance(value, (tuple, list)) or len(value) != len(key):
        raise InvalidArgumentError(f"the feed {key!r} needs a tuple of {len(key)} values")
    else:
        for part, part_value in zip(key, value):
            add_feed(part, part_value, keys, values)
    return 0
