"""`Model`: a graph, the values of its variables, and its signatures."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING

from tfcy._formats import sources
from tfcy._messages import NamedItems, list_names
from tfcy._run.signature import ModelBase
from tfcy.errors import InvalidArgumentError, ResourceExhaustedError
from tfcy.models.context import ModelContext
from tfcy.models.outline import Outline, default_name
from tfcy.models.signature import Signature

if TYPE_CHECKING:
    from typing_extensions import Self

    from tfcy.graph import Graph
    from tfcy.session import Session


class Model(ModelBase):
    """A loaded model: a graph, the values of its variables, and its signatures.

    `tfcy.load` and `tfcy.compose` return one. Calling it calls its default signature. Any number
    of threads may share it. Use it in a `with` block, or call `close`, to free it at a known time.

    A model from `tfcy.load` can be pickled, unless its runs may have changed its state. The pickle
    holds only the path and the options, so unpickling loads the model again.

    Examples
    --------
    >>> images = np.load("examples/digits/held_out.npz")["images"]
    >>> with tfcy.load("examples/digits/model") as model:
    ...     print(list(model.signatures))
    ...     print(model(image=images[:3])["digit"])
    ['serving_default']
    [2 8 2]
    """

    _default: Signature | None
    _load_again: Callable[[], Model] | None = None

    def __init__(self, context: ModelContext, outlines: Iterable[Outline]) -> None:
        self._context = context
        signatures = {outline.name: Signature(context, outline) for outline in outlines}
        self._signatures = NamedItems(signatures, "the model has no signature")
        default = default_name(list(signatures))
        self._default = None if default is None else signatures[default]

    @property
    def graph(self) -> Graph:
        """The model's `Graph`. Reading this loads TensorFlow, as reading `session` does."""
        return self.session.graph

    @property
    def session(self) -> Session:
        """The `Session` that holds the model's variables. It can run any tensor of the graph.

        If tfcy has run the model alone so far, reading this loads TensorFlow and hands the
        variables to it.
        """
        return self._context.session

    @property
    def signatures(self) -> Mapping[str, Signature]:
        """A read-only mapping of names to `Signature` objects."""
        return self._signatures

    @property
    def default_signature(self) -> Signature:
        """The signature named 'serving_default', or else 'default', or else the only one.

        If there is none, reading this raises `tfcy.errors.InvalidArgumentError`.
        """
        if self._default is None:
            raise InvalidArgumentError(
                "the model has no default signature. Use model.signatures[name], which has "
                f"{list_names(self._signatures)}, or model.session.run"
            )
        return self._default

    def write_frozen(self, path: str | os.PathLike[str]) -> None:
        """Write the model as one GraphDef file, with its variables and tables as they are now.

        `tfcy.load` reads the file back with the same signatures. If writing fails, whatever was at
        `path` stays as it was.

        Parameters
        ----------
        path : str or path-like
            The file to write.

        Raises
        ------
        tfcy.errors.InvalidArgumentError
            If the model has no signatures.
        tfcy.errors.ResourceExhaustedError
            If the weights do not fit into the 2 GiB of a GraphDef.
        tfcy.errors.UnimplementedError
            If calls have changed state that cannot be copied, such as an iterator's position.
        OSError
            If the disk is full.

        Examples
        --------
        >>> tfcy.load("examples/digits/model").write_frozen("digits.pb")
        >>> tfcy.load("digits.pb")
        <tfcy.Model with signatures 'serving_default'>
        """
        from tfcy._formats import files
        from tfcy._ir import encoding
        from tfcy.models.snapshot import snapshot

        outlines = [signature._outline for signature in self._signatures.values()]
        definition = snapshot(self._context, outlines, freeze=True)
        if definition.restore_feeds:
            raise ResourceExhaustedError("the weights do not fit into the 2 GiB of a GraphDef")
        definition.embed_description()
        with files.replacing(sources.as_path(path)) as stream:
            stream.writelines(encoding.encode(definition.graph))

    def close(self) -> None:
        """Free the model. Later calls raise an error, but earlier results stay valid."""
        self._context.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Callable[[], Model], tuple[()]]:
        if self._load_again is None:
            raise TypeError(
                "this Model cannot be pickled, since it was not loaded from a path; write it with "
                "write_frozen and load that"
            )
        if self._context.may_have_changed:
            raise TypeError(
                "this Model cannot be pickled: a pickle holds only its path, and its runs may "
                "have changed its state. Write it with write_frozen, or load it again"
            )
        return self._load_again, ()

    def __repr__(self) -> str:
        return f"<tfcy.Model with signatures {list_names(self._signatures)}>"
