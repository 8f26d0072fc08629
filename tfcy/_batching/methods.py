"""The methods with which signatures and callables run many requests."""

from __future__ import annotations

from collections.abc import Generator, Iterable, Mapping
from typing import TYPE_CHECKING, Any

from tfcy._batching.merge import run_merged
from tfcy._batching.stream import stream
from tfcy._run.plan import Plan
from tfcy.errors import InvalidArgumentError


class BatchMethods:
    """A request is a dict of inputs for a signature, and a tuple of values for a callable."""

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
        """Run each request in one release of the GIL, and list the results in order.

        Parameters
        ----------
        requests : iterable
            Dicts of inputs for a signature, and tuples of values for a callable.
        merge : bool
            Let requests share a run, if the graph shows that this cannot change a result.
        max_batch_size : int
            The most rows in a shared run.
        assume_independent : bool
            Also merge where the graph shows neither that rows are independent nor that they mix.

        Raises
        ------
        OpError
            It has the position of the request that failed in its message and in `index`.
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
        """Yield the result of each request in order, while `workers` threads run the next ones.

        It reads at most `prefetch` requests ahead. Since the producer may reuse its arrays, they
        are copied, unless `copy` is False or `iterable` is a list, a tuple, an array or a dataset.
        If runs may change the model's state, they take place one at a time and in order.
        """
        return stream(self._plan, iterable, workers, prefetch, copy)
