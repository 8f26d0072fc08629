"""The methods with which signatures and callables run many requests."""

from __future__ import annotations

from collections.abc import Generator, Iterable, Mapping
from typing import TYPE_CHECKING, Any

from tfcy._batching.merge import run_merged
from tfcy._batching.stream import stream
from tfcy._run.plan import Plan
from tfcy.errors import InvalidArgumentError


class BatchMethods:
    """Adds `run_batch` and `map` to a class that has a plan.

    A request is a dict of inputs for a signature, and a tuple of values for a callable.
    """

    __slots__ = ()

    if TYPE_CHECKING:

        @property
        def _plan(self) -> Plan: ...

    def run_batch(
        self,
        requests: Iterable[object],
        *,
        merge: bool = False,
        max_batch_size: int = 1024,
        assume_independent: bool = False,
    ) -> list[Any]:
        """Run a list of requests, and return their results in order.

        All requests are checked before the first one runs. If one fails, no results are returned.
        The runs release the GIL once at most.

        Parameters
        ----------
        requests : iterable
            Dicts of inputs for a signature, and tuples of values for a callable.
        merge : bool, default False
            Whether requests may share a run, which is much faster for small ones. They do so only
            if the graph shows that this cannot change a result; `explain` says whether it does.
        max_batch_size : int, default 1024
            The most rows in a shared run.
        assume_independent : bool, default False
            Whether to merge also where the graph shows neither that rows are independent nor that
            they mix. If they do mix, one request's results then depend on another's data.

        Returns
        -------
        list
            For each request, what a call would have returned.

        Raises
        ------
        tfcy.errors.InvalidArgumentError
            If a request does not fit, or if `merge` is set and the inputs and outputs do not share
            a batch dimension.
        tfcy.errors.OpError
            If a run fails. The position of the request is in the message and in `index`.

        Examples
        --------
        >>> signature = tfcy.load("examples/digits/model").default_signature
        >>> images = np.load("examples/digits/held_out.npz")["images"]
        >>> requests = [{"image": images[:2]}, {"image": images[2:3]}]
        >>> [result["digit"] for result in signature.run_batch(requests, merge=True)]
        [array([2, 8]), array([2])]
        """
        if type(requests) is not list and isinstance(requests, Mapping):
            raise InvalidArgumentError("run_batch takes a list of requests, not a single dict")
        if merge:
            return run_merged(self._plan, requests, max_batch_size, assume_independent)
        return self._plan.run_many(requests)

    def map(
        self,
        iterable: Iterable[object],
        workers: int = 1,
        prefetch: int | None = None,
        *,
        copy: bool | None = None,
    ) -> Generator[Any]:
        """Yield the result of each request in order, while other threads run the next ones.

        Requests are not merged. If runs may change the model's state, they take place one at a
        time and in order. Closing the generator stops the threads. Once it has begun, a forked
        child cannot continue it.

        Parameters
        ----------
        iterable : iterable
            Dicts of inputs for a signature, and tuples of values for a callable.
        workers : int, default 1
            The number of threads that run requests.
        prefetch : int, optional
            The most requests to read ahead. The default is `2 * workers + 2`.
        copy : bool, optional
            Whether to copy each request's arrays as it is read, in case the producer reuses them.
            By default they are copied, unless `iterable` is a list, a tuple, an array or a
            dataset. False promises that a request stays unchanged until its result is yielded.

        Yields
        ------
        object
            For each request, what a call would have returned.

        Raises
        ------
        tfcy.errors.OpError
            If a request does not fit or its run fails. The error comes after the earlier results,
            and has the position of the request in its message and in `index`.

        Examples
        --------
        >>> signature = tfcy.load("examples/digits/model").default_signature
        >>> images = np.load("examples/digits/held_out.npz")["images"]
        >>> batches = ({"image": images[start : start + 2]} for start in (0, 2))
        >>> for result in signature.map(batches, workers=2):
        ...     print(result["digit"])
        [2 8]
        [2 6]
        """
        return stream(self._plan, iterable, workers, prefetch, copy)
