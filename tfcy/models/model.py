"""`Model`: a graph, the session that holds its variables, and its signatures."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

from tfcy._messages import list_names
from tfcy._signature import ModelBase
from tfcy.errors import InvalidArgumentError, _UnknownNameError
from tfcy.graph import Graph
from tfcy.models.signature import Signature
from tfcy.session import Session

if TYPE_CHECKING:
    from typing_extensions import Self

DEFAULT_SIGNATURE = "serving_default"
_HUB_DEFAULT_SIGNATURE = "default"


class Signatures(Mapping[str, Signature]):
    """A read-only mapping whose errors list the names that exist."""

    def __init__(self, signatures: Mapping[str, Signature]) -> None:
        self._signatures = dict(sorted(signatures.items()))

    def __getitem__(self, name: str) -> Signature:
        try:
            return self._signatures[name]
        except KeyError:
            raise _UnknownNameError(
                f"the model has no signature {name!r}; it has {list_names(self)}"
            ) from None

    def __iter__(self) -> Iterator[str]:
        return iter(self._signatures)

    def __len__(self) -> int:
        return len(self._signatures)

    def __repr__(self) -> str:
        return repr(self._signatures)


class Model(ModelBase):
    """What `tfcy.load` returns. Calling it calls its default signature."""

    _default: Signature | None

    def __init__(self, session: Session, signatures: Mapping[str, Signature]) -> None:
        self._session = session
        self._signatures = Signatures(signatures)
        only = list(signatures) if len(signatures) == 1 else []
        names = (DEFAULT_SIGNATURE, _HUB_DEFAULT_SIGNATURE, *only)
        self._default = next((signatures[name] for name in names if name in signatures), None)

    @property
    def graph(self) -> Graph:
        return self._session.graph

    @property
    def session(self) -> Session:
        return self._session

    @property
    def signatures(self) -> Mapping[str, Signature]:
        return self._signatures

    @property
    def default_signature(self) -> Signature:
        """'serving_default', or else 'default', or else the only signature."""
        if self._default is None:
            raise InvalidArgumentError(
                "the model has no default signature. Use model.signatures[name], which has "
                f"{list_names(self._signatures)}, or model.session.run"
            )
        return self._default

    def close(self) -> None:
        """Close the session. Results stay valid."""
        self._session.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<tfcy.Model with signatures {list_names(self._signatures)}>"
