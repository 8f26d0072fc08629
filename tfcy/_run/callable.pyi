from collections.abc import Mapping
from typing import Any

from typing_extensions import disjoint_base

from tfcy._run.plan import Plan

@disjoint_base
class CallableBase(Plan):
    """The compiled part of a session's callable, which every call passes through."""

    def __call__(self, *values: object) -> Any:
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
    async def run_async(self, *values: object) -> Any:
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
    @property
    def _plan(self) -> Plan: ...
    @property
    def backend(self) -> str:
        """The back end that runs it: 'compiled', 'tensorflow', or 'mixed' for some of each."""
    def explain(self) -> str:
        """Describe which ops run on which back end, whether requests can be merged, and why.

        Returns
        -------
        str
            Several lines for a person to read.
        """
    @property
    def executor(self) -> str:
        """The executor with which TensorFlow runs it, or would: 'single', 'inline' or 'pool'."""

@disjoint_base
class SessionBase:
    """The compiled part of `Session`, which caches a callable for each set of feeds and fetches."""

    def run(
        self,
        fetches: object,
        feed_dict: Mapping[Any, object] | None = None,
        options: object = None,
        run_metadata: object = None,
        *,
        timeout: float | None = None,
    ) -> Any:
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
