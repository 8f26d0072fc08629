"""`Batcher`: joins the requests of many threads or coroutines into few runs."""

from __future__ import annotations

import asyncio
import numbers
import sys
import threading
import weakref
from collections.abc import Iterable, Mapping
from concurrent.futures import Future
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from tfcy._batching.futures import CompletionThread, RequestFuture
from tfcy._batching.pending import PendingRequest
from tfcy._batching.queue import Queue, RunLimit
from tfcy._batching.stream import MAX_WORKERS, start_workers
from tfcy._ir.op_effects import CHANGES
from tfcy._messages import list_names, positive_integer
from tfcy._platform.locks import ForkSafeLock
from tfcy._run.options import timeout_in_ms
from tfcy._run.plan import Plan
from tfcy._tensor import Tensor
from tfcy.errors import InvalidArgumentError, _in_context
from tfcy.models.model import Model
from tfcy.models.signature import Signature

if TYPE_CHECKING:
    from typing_extensions import Self

    from tfcy.session import Callable

DEFAULT_BATCH_SIZE = 64
MAX_BATCH_SIZE = 1 << 20
_MAX_WAIT_SECONDS = 3600


class BatcherStats(NamedTuple):
    """What a batcher has done so far, as `Batcher.stats` returns it.

    Attributes
    ----------
    requests : int
        The number of requests that have begun to run.
    refused : int
        The number of requests that were refused because the queue was full.
    queued : int
        The number of requests that are waiting now.
    batch_sizes : dict of int to int
        The number of batches of each size. A size is in rows, before the batch was filled up to
        an allowed size.
    queue_waits : dict of float to int
        A histogram of how long requests waited before they ran. Each key is an upper bound in
        seconds: 1, 2, 4 and so on microseconds. A request counts under the least bound that covers
        its wait, and empty buckets are left out.
    mean_queue_wait : float
        The mean of those waits, in seconds.
    max_queue_wait : float
        The longest of those waits, in seconds.

    Examples
    --------
    >>> with tfcy.Batcher(tfcy.load("examples/digits/model")) as batcher:
    ...     result = batcher(np.zeros((3, 8, 8)))
    >>> stats = batcher.stats()
    >>> stats.requests, stats.refused, stats.batch_sizes
    (1, 0, {3: 1})
    """

    requests: int
    refused: int
    queued: int
    batch_sizes: dict[int, int]
    queue_waits: dict[float, int]
    mean_queue_wait: float
    max_queue_wait: float


class Batcher:
    """Joins the requests of many threads or coroutines into few runs of a model.

    One run on many rows usually costs far less than many runs on a few rows each. A batcher queues
    the requests, concatenates their inputs along the first dimension, runs the model once, and
    gives each caller its own rows of the results. A batch takes the oldest request, and those
    behind it whose shapes fit. If a batch fails, only the requests that caused that get the error.

    Call the batcher to wait for a result, `submit` to get a future, or await `run_async`. Close it
    when you are done, or use it in a `with` block.

    Requests share a run only if the graph shows that this cannot change a result. Otherwise each
    runs alone, and is neither split, filled up nor padded. If runs change the model's state, they
    run one at a time and in order.

    In a forked child, a batcher starts new threads on its first use, and counts from zero. Requests
    that were pending at the fork run only in the parent, and their futures fail in the child. This
    needs a parent that has run nothing in TensorFlow, whose own threads cannot be started again.

    Parameters
    ----------
    signature : Signature, Model or callable
        What to run. A model stands for its default signature, and a callable is one that
        `Session.make_callable` returned.
    max_batch_size : int, default 64
        The most rows in one run. A larger request is split, and its results are joined.
    max_wait : float, default 0.0
        The most seconds that a request waits for its batch to fill, up to 3600. With 0, a batch
        takes what has queued up during the previous run, and an idle batcher runs a blocking call
        without a timeout on the caller's thread.
    max_queue : int, default 1024
        The most requests that may wait. Any further one raises `UnavailableError` at once.
    workers : int, default 1
        The number of batches that may run at a time. A model that changes its state gets one.
    allowed_batch_sizes : iterable of int, optional
        The only batch sizes to run. A batch is filled up to the next of them with copies of its
        first row. None may be above `max_batch_size`, and the largest takes its place.
    pad_value : scalar or dict, optional
        The value with which to pad requests whose other dimensions differ, so that they can be
        joined too. They are padded at the end, and the outputs keep the padded size. A dict gives
        a value for each input to pad, by its name, or by its position for a callable.
    timeout : float, optional
        The default timeout of each request, in seconds. It includes the time in the queue.
    assume_independent : bool, default False
        Also join requests if the graph does not show whether rows affect each other. Requests
        still run alone if it shows that they do.

    Raises
    ------
    InvalidArgumentError
        If an argument is out of range, if `pad_value` does not suit an input, or if the static
        shapes show that the inputs or the outputs have no batch dimension.

    See Also
    --------
    Signature.run_batch : Runs a list of requests that you already have, and can join them.

    Examples
    --------
    Three requests of two rows each share one run:

    >>> model = tfcy.load("examples/digits/model")
    >>> images = np.zeros((2, 8, 8), np.float32)
    >>> with tfcy.Batcher(model, max_batch_size=6, max_wait=10) as batcher:
    ...     futures = [batcher.submit(image=images) for _ in range(3)]
    ...     [future.result()["probabilities"].shape for future in futures]
    [(2, 10), (2, 10), (2, 10)]
    >>> batcher.stats().batch_sizes
    {6: 1}
    """

    # The server's subclass sets these: to run each request alone, and to share a limit on runs.
    _merges = True
    _run_limit: RunLimit | None = None

    def __init__(
        self,
        signature: Signature | Model | Callable,
        max_batch_size: int = DEFAULT_BATCH_SIZE,
        max_wait: float = 0.0,
        max_queue: int = 1024,
        *,
        workers: int = 1,
        allowed_batch_sizes: Iterable[int] | None = None,
        pad_value: object = None,
        timeout: float | None = None,
        assume_independent: bool = False,
    ) -> None:
        self._plan, names = _plan_and_input_names(signature)
        workers = positive_integer("workers", workers, MAX_WORKERS)
        if self._merges and self._plan.effects & CHANGES:
            workers = 1
        max_rows = positive_integer("max_batch_size", max_batch_size, MAX_BATCH_SIZE)
        sizes = [] if allowed_batch_sizes is None else allowed_batch_sizes
        sizes = sorted({positive_integer("an allowed batch size", n, max_rows) for n in sizes})
        if sizes:
            max_rows = sizes[-1]
        if not _is_number_up_to(max_wait, _MAX_WAIT_SECONDS):
            raise InvalidArgumentError(
                f"max_wait must be from 0 to {_MAX_WAIT_SECONDS} seconds, got {max_wait!r}"
            )
        self._timeout = _checked_timeout(timeout)
        self._new_queue = partial(
            Queue,
            self._plan,
            workers,
            positive_integer("max_queue", max_queue),
            max_rows if self._merges else 0,
            max_wait,
            sizes,
            _padding(self._plan, names, pad_value),
            assume_independent,
            self._run_limit,
        )
        self._workers, self._is_closed = workers, False
        self._lock = ForkSafeLock()
        self._start()

    def _start(self) -> None:
        """Make a queue, and start its threads."""
        queue = self._new_queue()
        # The threads do not refer to the batcher, so one that is dropped ends after its requests.
        weakref.finalize(self, queue.close, False).atexit = False
        self._completion_thread = CompletionThread(queue)
        self._threads = [*start_workers(queue, self._workers), self._completion_thread]
        self._completion_thread.start()
        if self._is_closed:
            queue.close(False)
        self._queue = queue

    def _restart(self) -> None:
        """Replace the queue and the threads that a fork has left with the parent."""
        with self._lock:
            if self._queue.needs_replacing:
                self._start()

    def __call__(self, /, *args: object, timeout: float | None = None, **inputs: object) -> Any:
        """Queue a request, wait for it, and return its result.

        Parameters
        ----------
        *args : array_like or dict
            The inputs, as the signature takes them. Pass an input named `timeout` in a dict.
        timeout : float, optional
            The most seconds to wait for the result. The default is the batcher's `timeout`.
        **inputs : array_like
            The inputs by name.

        Returns
        -------
        object
            What the signature returns, with this request's rows of each output.

        Raises
        ------
        InvalidArgumentError
            If an input is missing or unknown, or has the wrong dtype or shape.
        UnavailableError
            If the queue is full.
        UnusableSessionError
            If the batcher is closed, or the process was forked after it had used TensorFlow.
        DeadlineExceededError
            If the timeout passes before the result is ready.
        CancelledError
            If the batcher is closed with `cancel_futures` before the request begins to run.
        OpError
            If the model fails on this request's rows.

        Examples
        --------
        >>> with tfcy.Batcher(tfcy.load("examples/digits/model")) as batcher:
        ...     batcher(image=np.zeros((1, 8, 8)))["probabilities"].shape
        (1, 10)
        """
        return self._new_request(args, inputs, timeout).call()

    def submit(
        self, /, *args: object, timeout: float | None = None, **inputs: object
    ) -> Future[Any]:
        """Queue a request, and return a future for its result.

        The request's arrays are not copied, so leave them unchanged until the future is done.
        The future can be cancelled until the request begins to run. Its callbacks run on a thread
        of the batcher.

        Parameters
        ----------
        *args : array_like or dict
            The inputs, as the signature takes them. Pass an input named `timeout` in a dict.
        timeout : float, optional
            The most seconds to wait for the result. The default is the batcher's `timeout`.
        **inputs : array_like
            The inputs by name.

        Returns
        -------
        concurrent.futures.Future
            It gets what the signature returns, or the model's error, or `DeadlineExceededError`.

        Raises
        ------
        InvalidArgumentError
            If an input is missing or unknown, or has the wrong dtype or shape.
        UnavailableError
            If the queue is full.
        UnusableSessionError
            If the batcher is closed, or the process was forked after it had used TensorFlow.

        Examples
        --------
        >>> with tfcy.Batcher(tfcy.load("examples/digits/model")) as batcher:
        ...     future = batcher.submit(image=np.zeros((4, 8, 8)))
        ...     future.result()["digit"].shape
        (4,)
        """
        pending = self._new_request(args, inputs, timeout)
        future = RequestFuture(pending)
        self._completion_thread.post(pending, future)
        return future

    async def run_async(
        self, /, *args: object, timeout: float | None = None, **inputs: object
    ) -> Any:
        """Queue a request and await its result, without blocking the event loop.

        The request's arrays are not copied, so leave them unchanged until the result arrives.
        Cancelling the task withdraws the request, unless it has begun to run.

        Parameters
        ----------
        *args : array_like or dict
            The inputs, as the signature takes them. Pass an input named `timeout` in a dict.
        timeout : float, optional
            The most seconds to wait for the result. The default is the batcher's `timeout`.
        **inputs : array_like
            The inputs by name.

        Returns
        -------
        object
            What the signature returns, with this request's rows of each output.

        Raises
        ------
        InvalidArgumentError
            If an input is missing or unknown, or has the wrong dtype or shape.
        UnavailableError
            If the queue is full.
        UnusableSessionError
            If the batcher is closed, or the process was forked after it had used TensorFlow.
        DeadlineExceededError
            If the timeout passes before the result is ready.
        CancelledError
            If the batcher is closed with `cancel_futures` before the request begins to run.
        OpError
            If the model fails on this request's rows.

        Examples
        --------
        >>> import asyncio
        >>> async def classify(batcher, images):
        ...     return await asyncio.gather(*(batcher.run_async(image[None]) for image in images))
        >>> with tfcy.Batcher(tfcy.load("examples/digits/model")) as batcher:
        ...     results = asyncio.run(classify(batcher, np.zeros((3, 8, 8))))
        >>> [result["digit"].shape for result in results]
        [(1,), (1,), (1,)]
        """
        pending = self._new_request(args, inputs, timeout)
        future = asyncio.get_running_loop().create_future()
        self._completion_thread.post(pending, future)
        try:
            return await future
        except asyncio.CancelledError:
            pending.cancel()
            raise
        finally:
            del future  # it may hold the error, whose traceback holds this frame

    def stats(self) -> BatcherStats:
        """Return the counts of requests, and histograms of batch sizes and of waits in the queue.

        Returns
        -------
        BatcherStats
            The figures since the batcher was made. They can still be read after it is closed.
        """
        self._restart()
        totals, queued, sizes = self._queue.stats()
        return BatcherStats(
            totals["requests"],
            totals["refused"],
            queued,
            sizes,
            {2**i / 1e6: count for i, count in enumerate(totals["waits"]) if count},
            totals["total_wait"] / max(totals["requests"], 1) / 1e9,
            totals["longest_wait"] / 1e9,
        )

    def close(self, *, cancel_futures: bool = False) -> None:
        """Refuse new requests, and wait until every accepted one has finished.

        Leaving a `with` block calls this. It does not close the model.

        Parameters
        ----------
        cancel_futures : bool, default False
            Cancel the requests that have not begun, instead of running them.

        Examples
        --------
        >>> batcher = tfcy.Batcher(tfcy.load("examples/digits/model"), max_wait=60)
        >>> future = batcher.submit(np.zeros((1, 8, 8)))
        >>> batcher.close(cancel_futures=True)
        >>> future.cancelled()
        True
        """
        with self._lock:
            self._is_closed = True
            self._queue.close(cancel_futures)
        if sys.is_finalizing():  # no thread can be joined any more
            return
        for thread in self._threads:
            if thread is not threading.current_thread():  # a future's callback may call this
                thread.join()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _new_request(
        self, args: tuple[object, ...], inputs: dict[str, object], timeout: float | None
    ) -> PendingRequest:
        seconds = self._timeout if timeout is None else _checked_timeout(timeout)
        if self._queue.needs_replacing:
            self._restart()
        return PendingRequest(self._queue, self._plan.request(args, inputs), seconds)


def _is_number_up_to(value: object, highest: float) -> bool:
    return isinstance(value, numbers.Real) and 0 <= float(value) <= highest


def _checked_timeout(timeout: float | None) -> float | None:
    """Check a timeout in seconds, and limit it to the longest that a run can have."""
    return None if timeout is None else min(timeout, timeout_in_ms(timeout) / 1000)


def _plan_and_input_names(signature: object) -> tuple[Plan, list[Any]]:
    if isinstance(signature, Model):
        signature = signature.default_signature
    if isinstance(signature, Signature):
        return signature._plan, list(signature.inputs)
    if isinstance(signature, Plan):  # a session's callable
        return signature, list(range(len(signature.specs)))
    raise InvalidArgumentError(
        f"expected a Signature, a Model or a session's callable, got {type(signature).__name__}"
    )


def _padding(plan: Plan, names: list[Any], pad_value: object) -> list[Tensor | None]:
    """Return a scalar Tensor for each input that is to be padded, and None for the others.

    A single `pad_value` applies to the inputs whose rows can differ in shape.
    """
    if isinstance(pad_value, Mapping):
        if unknown := [key for key in pad_value if key not in names]:
            raise InvalidArgumentError(
                f"pad_value has {list_names(unknown)}; the inputs are {list_names(names)}"
            )
        values = [pad_value.get(name) for name in names]
    else:
        values = [pad_value if s.shape is None or None in s.shape[1:] else None for s in plan.specs]
    tensors = []
    for value, spec in zip(values, plan.specs, strict=False):
        try:
            tensor = None if value is None else Tensor(value, spec.dtype, copy=True)
            if tensor is not None and tensor.shape:
                raise InvalidArgumentError(f"expected a scalar, got shape {tensor.shape}")
        except InvalidArgumentError as error:
            raise _in_context(error, f"pad_value for {spec.label}") from None
        tensors.append(tensor)
    return tensors
