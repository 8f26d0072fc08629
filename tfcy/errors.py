"""The exceptions that tfcy raises: one for each TensorFlow status code, named as in `tf.errors`."""

from __future__ import annotations

import errno
import os
from collections.abc import Callable, Iterable
from typing import ClassVar

__all__ = [
    "AbortedError",
    "AlreadyExistsError",
    "CancelledError",
    "DataLossError",
    "DeadlineExceededError",
    "FailedPreconditionError",
    "InternalError",
    "InvalidArgumentError",
    "NotFoundError",
    "OpError",
    "OutOfRangeError",
    "PermissionDeniedError",
    "ResourceExhaustedError",
    "UnauthenticatedError",
    "UnavailableError",
    "UnimplementedError",
    "UnknownError",
]


class OpError(Exception):
    """The base class of every error in this module.

    Attributes
    ----------
    error_code : int
        TensorFlow's status code.
    index : int or None
        The position of the request that failed, if `run_batch` or `map` raised the error.

    Examples
    --------
    >>> try:
    ...     tfcy.load("missing")
    ... except tfcy.errors.OpError as error:
    ...     print(type(error).__name__, error.error_code)
    NotFoundError 5
    """

    error_code: ClassVar[int] = 2
    index: int | None = None

    @property
    def message(self) -> str:
        """The error's text."""
        return str(self)

    def __str__(self) -> str:
        # Subclasses that are also a KeyError would otherwise print their message in quotes.
        return Exception.__str__(self)


class CancelledError(OpError):
    """The run was cancelled, usually because its session was closed."""

    error_code = 1


class UnknownError(OpError):
    """Something failed, and TensorFlow gave no more specific code."""

    error_code = 2


class InvalidArgumentError(OpError, ValueError):
    """A name, shape, dtype or value is wrong. This is also a `ValueError`."""

    error_code = 3


class DeadlineExceededError(OpError):
    """The run outlasted its timeout."""

    error_code = 4


class NotFoundError(OpError):
    """A file, library, op or kernel is missing."""

    error_code = 5


class AlreadyExistsError(OpError):
    """Something that was to be created exists already."""

    error_code = 6


class PermissionDeniedError(OpError):
    """The process may not read or write a file."""

    error_code = 7


class ResourceExhaustedError(OpError):
    """Memory or another resource ran out."""

    error_code = 8


class FailedPreconditionError(OpError):
    """The state is wrong for this call, as with a closed session or an unset variable."""

    error_code = 9


class AbortedError(OpError):
    """A concurrent action stopped the run."""

    error_code = 10


class OutOfRangeError(OpError):
    """An iterator or queue has no more elements."""

    error_code = 11


class UnimplementedError(OpError):
    """TensorFlow or tfcy does not support what was asked for."""

    error_code = 12


class InternalError(OpError):
    """An invariant of TensorFlow is broken."""

    error_code = 13


class UnavailableError(OpError):
    """A device or a service cannot be reached now."""

    error_code = 14


class DataLossError(OpError):
    """A file is corrupt or truncated."""

    error_code = 15


class UnauthenticatedError(OpError):
    """The request has no valid credentials."""

    error_code = 16


_BY_CODE = {cls.error_code: cls for cls in OpError.__subclasses__()}


class UnknownNameError(InvalidArgumentError, KeyError):
    """A name was not found. It is a KeyError, as mappings and TensorFlow's users expect."""


class UnusableSessionError(FailedPreconditionError, RuntimeError):
    """The session is closed or forked. It is a RuntimeError, as TensorFlow's users expect."""


class WriteError(ResourceExhaustedError, OSError):
    """There is no space for a file. It is an OSError and, as in TensorFlow, an OpError."""

    def __init__(self, message: str) -> None:
        super().__init__(message)
        self.errno = _no_space_errno(message)
        self.strerror = message


_NO_SPACE_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def _no_space_errno(message: str) -> int | None:
    """Return the errno if `message` reports a lack of space. TensorFlow gives only its text."""
    return next((n for n in _NO_SPACE_ERRNOS if f"; {os.strerror(n)}" in message), None)


def _from_status(code: int, message: str) -> OpError:
    """Return the exception for a TensorFlow status."""
    kind = _BY_CODE.get(code, UnknownError)
    if kind in (ResourceExhaustedError, OutOfRangeError) and _no_space_errno(message):
        return WriteError(message)
    return kind(message)


def _in_context(error: OpError, context: str) -> OpError:
    """Return the same kind of error with `context` before its message."""
    return type(error)(f"{context}: {error}")


Explainer = Callable[[OpError], OpError]
"""A function that returns a more helpful error for one that it recognises, or else the same one."""


def _explained(error: OpError, explainers: Iterable[Explainer]) -> OpError:
    """Return the error from the first explainer that changes it, or else `error`."""
    for explain in explainers:
        if (better := explain(error)) is not error:
            return better
    return error


def _is_placement_failure(error: OpError) -> bool:
    """Tell whether a run failed because some op has no kernel for its dtype or device."""
    return any(x in error.message for x in ("No OpKernel was registered", "Cannot assign a device"))
