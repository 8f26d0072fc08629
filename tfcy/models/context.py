"""`ModelContext`: what a model's signatures share, with or without a session."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, NamedTuple

from tfcy._messages import list_names
from tfcy._run.precisions import FULL
from tfcy.errors import NotFoundError
from tfcy.models.outline import Outline, Run

if TYPE_CHECKING:
    from tfcy._ir.constant import Array
    from tfcy._ir.excerpt import Excerpt
    from tfcy._ir.graph import Graph
    from tfcy._ir.op_effects import Effect
    from tfcy._run.signature import NamedPlan
    from tfcy.graph import Output
    from tfcy.session import Session


def require_tensorflow(need: str) -> None:
    """Load TensorFlow's library, or raise the error that says how to install it for `need`."""
    from tfcy._tensorflow import runtime

    runtime.load_for(need)


may_decline: ContextVar[object] = ContextVar("may_decline", default=None)
"""The context of a model whose caller would rather get None than wait for the interpreter."""


class PlanRequest(NamedTuple):
    """What a signature asks of its plan."""

    outline: Outline
    feed_labels: list[str]
    """How errors name each feed of the outline's run."""
    timeout: float | None
    effects: Effect
    """The effects that a caller could notice."""
    cannot_merge_reason: str
    by_name: dict[str, Any]
    """The further arguments of `NamedPlan`."""

    @property
    def subject(self) -> str:
        return f"signature {self.outline.name!r}"


class ModelContext(ABC):
    """A model's graph and state. Tensors go by the names that the model's signatures use."""

    options: dict[str, Any]
    """The arguments of the model's `Session`, and its `precision` if that is a lower one."""
    entry_points: list[str]
    """The ops and tensors that callers are meant to run."""
    may_have_unused_seeds = True
    """If not, looking for them can be skipped, and with it the parsing of a cached graph."""

    @property
    @abstractmethod
    def session(self) -> Session:
        """The session, which this opens if there is none yet."""

    @property
    @abstractmethod
    def has_session(self) -> bool: ...

    @property
    @abstractmethod
    def initialize(self) -> list[str]:
        """The ops that set the model up after its variables were restored."""

    @property
    def precision(self) -> str:
        """The precision that its signatures were asked to run in."""
        return str(self.options.get("precision", FULL))

    @property
    def may_have_changed(self) -> bool:
        """Whether a run may have changed the state that the model was loaded with."""
        return self.has_session and self.session._may_have_changed

    @abstractmethod
    def session_name(self, name: str) -> str:
        """Return a tensor's name in the session's graph, in which calls may have been inlined."""

    def tensor(self, name: str) -> Output:
        """Return a tensor of the session's graph."""
        return self.session.graph.get_tensor_by_name(self.session_name(name))

    @abstractmethod
    def has_op(self, name: str) -> bool: ...

    @abstractmethod
    def outline(self, name: str, signature_def: Any) -> Outline:
        """Look a signature's tensors up in the graph."""

    @abstractmethod
    def excerpt(self, run: Run) -> Excerpt:
        """Return a new copy of the ops that a run needs."""

    @abstractmethod
    def effects(self, run: Run) -> Effect: ...

    @abstractmethod
    def missing_kernels(self, names: Iterable[str]) -> set[str]:
        """Return the op types that these tensors need, and that are known to have no kernel."""

    def check_available(self, outline: Outline) -> None:
        """Raise if an output needs an op for which TensorFlow has no kernel."""
        missing = {key: self.missing_kernels(item.names) for key, item in outline.outputs.items()}
        if not any(missing.values()):
            return
        from tfcy.library import runtime_info

        message = (
            f"signature {outline.name!r}: the output "
            f"{list_names(sorted(key for key in missing if missing[key]))} needs the op "
            f"{list_names(sorted(set().union(*missing.values())))}, for which TensorFlow "
            f"{runtime_info().version} has no kernel"
        )
        if others := [key for key in missing if not missing[key]]:
            message += f". The others work: use select({list_names(others)})"
        raise NotFoundError(message)

    @abstractmethod
    def plan(self, request: PlanRequest) -> NamedPlan: ...

    def unchanging(self) -> AbstractContextManager[None]:
        """Return a block within which the graph and the state stay with their present owner."""
        return nullcontext()

    @abstractmethod
    def read_state(self, names: list[str]) -> dict[str, list[Array]]:
        """Read the named variables and tables, except those that have no value yet."""

    @abstractmethod
    def read_graph(self) -> Graph:
        """Return a copy of the whole graph, which the caller may change."""

    @abstractmethod
    def close(self) -> None: ...
