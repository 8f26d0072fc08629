"""The exceptions that tfcy raises: one per TensorFlow status code, named as in `tf.errors`."""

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
    """The base of every error in this module."""

    error_code: ClassVar[int] = 2
    """TensorFlow's status code."""

    index: int | None = None
    """The position of the request that failed, when `run_batch` raised this error."""

    @property
    def message(self) -> str:
        return str(self)

    def __str__(self) -> str:
        # Subclasses that are also a KeyError would otherwise print their message in quotes.
        return Exception.__str__(self)


class CancelledError(OpError):
    """The run was cancelled, usually because its session was closed."""

    error_code = 1


class UnknownError(OpError):
    """TensorFlow gave no better code."""

    error_code = 2


class InvalidArgumentError(OpError, ValueError):
    """A name, shape, dtype or value is wrong."""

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
    """The library does not support this."""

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
    """A failed look-up. Mappings and code written for TensorFlow expect a KeyError."""


class UnusableSessionError(FailedPreconditionError, RuntimeError):
    """A closed or forked session. Code written for TensorFlow expects a RuntimeError."""


class WriteError(ResourceExhaustedError, OSError):
    """There is no room for a file. Code written for TensorFlow expects an OpError."""

    def __init__(self, message: str) -> None:
        super().__init__(message)
        self.errno = _lack_of_room(message)
        self.strerror = message


_LACKS_OF_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def _lack_of_room(message: str) -> int | None:
    """Return the system's number for an error of which TensorFlow gives only the words."""
    return next((n for n in _LACKS_OF_ROOM if f"; {os.strerror(n)}" in message), None)


def _from_status(code: int, message: str) -> OpError:
    kind = _BY_CODE.get(code, UnknownError)
    is_full = kind in (ResourceExhaustedError, OutOfRangeError) and _lack_of_room(message)
    return WriteError(message) if is_full else kind(message)


def _in_context(error: OpError, context: str) -> OpError:
    """Return the same kind of error with `context` before its message."""
    return type(error)(f"{context}: {error}")


Explainer = Callable[[OpError], OpError]
"""It returns the error, or one that says more than TensorFlow could."""


def _explained(error: OpError, explainers: Iterable[Explainer]) -> OpError:
    for explain in explainers:
        if (better := explain(error)) is not error:
            return better
    return error
