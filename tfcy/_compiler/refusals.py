"""The two reasons for which a graph, or one call of it, gets no answer."""

from __future__ import annotations

from tfcy.errors import InvalidArgumentError, OpError


class Unsupported(Exception):
    """A graph cannot be decomposed or compiled. The message says why."""

    def about(self, subject: str) -> Unsupported:
        """Return the same refusal with `subject` in front of its message."""
        return Unsupported(f"{subject}: {self}")


class Invalid(Unsupported):
    """TensorFlow refuses this too, with an error of the class `kind`."""

    def __init__(self, message: str, kind: type[OpError] = InvalidArgumentError) -> None:
        super().__init__(message)
        self.kind = kind

    def about(self, subject: str) -> Invalid:
        return Invalid(f"{subject}: {self}", self.kind)
