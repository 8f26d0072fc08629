"""The compiled entry points of a session: its callables, and `run` with its cache of them."""

from cpython.object cimport PyObject

from tfcy._backends.executable cimport Executable
from tfcy._platform.vectorcall cimport (
    PyVectorcall_NARGS,
    call_by_tuple,
    enable_vectorcall,
    is_overridden,
)
from tfcy._tensorflow.status cimport Buffer
from tfcy._values.nest cimport add_fingerprint

from collections.abc import Mapping

from tfcy._run.plan import to_thread
from tfcy.errors import InvalidArgumentError


cdef enum:
    MAX_CACHED_PLANS = 1024


cdef class CallableBase(Plan):
    """The compiled part of a session's callable, which every call passes through."""

    def __cinit__(self, *_plan, **_options):
        self.vectorcall = <void*>vectorcall_callable
        enable_vectorcall(self, CallableBase, &self.vectorcall)

    def __call__(self, *values):
        """Compute the fetches from one value for each feed.

        Parameters
        ----------
        *values : array-like
            The values, in the order of the `feed_list` that was given to `make_callable`.

        Returns
        -------
        object
            The results, in the structure of the fetches.

        Raises
        ------
        tfcy.errors.InvalidArgumentError
            If the number of values is wrong, or a value has the wrong dtype or shape.
        tfcy.errors.OpError
            If the run fails, as for `Session.run`.
        """
        return self.run(values, NULL, self.executable, NULL)

    async def run_async(self, *values):
        """Run the call on a thread of the event loop's default executor.

        Cancelling the `await` does not stop the run.

        Parameters
        ----------
        *values : array-like
            One value for each feed, as for a call.

        Returns
        -------
        object
            The results, in the structure of the fetches.
        """
        return await to_thread(self, *values)

    @property
    def _plan(self):
        return self

    @property
    def backend(self):
        """The back end that runs it: 'compiled', 'tensorflow', or 'mixed' for some of each."""
        return self.executable.backend

    def explain(self):
        """Describe which ops run on which back end, whether requests can be merged, and why.

        Returns
        -------
        str
            Several lines for a person to read.
        """
        return self._describe()

    @property
    def executor(self):
        """The executor with which TensorFlow runs it, or would: 'single', 'inline' or 'pool'."""
        return self.executable.executor


cdef object vectorcall_callable(CallableBase self, PyObject** args, size_t flags, PyObject* names):
    """Run a call without packing its arguments into a tuple, if they are one for each feed."""
    if is_overridden(self, CallableBase):
        return call_by_tuple(self, args, flags, names)
    if names == NULL and PyVectorcall_NARGS(flags) == self.feed_count:
        return self.run((), args, self.executable, NULL)
    return call_by_tuple(self, args, flags, names)


cdef class SessionBase:
    """The compiled part of `Session`, which caches a callable for each set of feeds and fetches."""

    cdef dict plans

    def __cinit__(self, *_args, **_options):
        self.plans = {}

    def run(self, fetches, feed_dict=None, options=None, run_metadata=None, *, timeout=None):
        """Compute some tensors of the graph, and run some of its ops.

        The first run of each set of feeds and fetches is slow, because that part of the graph is
        then optimized or compiled. All but the briefest runs release the GIL.

        Parameters
        ----------
        fetches : Output, Operation, str, or nested lists, tuples and dicts of those
            What to compute. A string is the name of a tensor, such as 'y:0', or of an op.
        feed_dict : mapping, optional
            Values for tensors of the graph. A key is an `Output` or its name.
        options : tfcy.protos.RunOptions or bytes, optional
            TensorFlow's options for this run. Any but the timeout make it run in TensorFlow.
        run_metadata : tfcy.protos.RunMetadata, optional
            A message to fill, for example with the trace that `options` asks for.
        timeout : float, optional
            The time limit in seconds. The default is the session's.

        Returns
        -------
        object
            The structure of `fetches`, with a NumPy value for each tensor and None for each op.

        Raises
        ------
        tfcy.errors.InvalidArgumentError
            If a name is unknown, a placeholder is not fed, or a value has the wrong dtype or shape.
        tfcy.errors.DeadlineExceededError
            If the run outlasts its timeout.
        tfcy.errors.FailedPreconditionError
            If the session is closed, or a variable has no value yet.
        tfcy.errors.CancelledError
            If the session is closed while the run waits or loops.
        tfcy.errors.OpError
            If an op fails. The subclass is that of TensorFlow's status code.

        Examples
        --------
        >>> graph = tfcy.Graph()
        >>> with graph.as_default():
        ...     x = tfcy.ops.placeholder(np.float32, [None], name="x")
        ...     y = tfcy.ops.square(x, name="y")
        >>> with tfcy.Session(graph) as session:
        ...     print(session.run(y, {x: [1, 2]}))
        ...     print(session.run({"squares": "y:0"}, {"x:0": [3]}))
        [1. 4.]
        {'squares': array([9.], dtype=float32)}
        """
        # The key of the cache is the fetches' tokens, followed by the keys of the feeds.
        cdef list tokens = []
        cdef list values = []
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
        except TypeError:  # A fetch is unhashable, and make_callable gives the better error.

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
    """Append one item of a `feed_dict`. A tuple of keys takes a tuple of values."""
    if not isinstance(key, tuple):
        keys.append(key)
        values.append(value)
    elif not isinstance(value, (tuple, list)) or len(value) != len(key):
        raise InvalidArgumentError(f"the feed {key!r} needs a tuple of {len(key)} values")
    else:
        for part, part_value in zip(key, value):
            add_feed(part, part_value, keys, values)
    return 0
