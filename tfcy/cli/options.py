"""The arguments that name a model, which several commands share."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import click

import tfcy
from tfcy._messages import list_names
from tfcy._run.options import BACKENDS, EXECUTORS
from tfcy._run.precisions import FULL, PRECISIONS
from tfcy._tensorflow import locate
from tfcy.models.context import require_tensorflow
from tfcy.models.lowering import check_signature_is_lowered

_Command = TypeVar("_Command", bound=Callable[..., Any])


def split_tags(_context: object, _parameter: object, text: str | None) -> list[str] | None:
    return None if text is None else [tag.strip() for tag in text.split(",") if tag.strip()]


def load_op_libraries(locations: tuple[str, ...]) -> None:
    if locations:
        from tfcy._tensorflow.op_libraries import load_all

        load_all(locations)


def has_tensorflow() -> bool:
    """Tell whether there is a library to load. Loading reports a wrong TFCY_LIBRARY."""
    return locate.is_installed() or bool(os.environ.get("TFCY_LIBRARY"))


def require_tensorflow_for(backend: str, executor: str) -> None:
    """If one of these flags asks for TensorFlow, and there is none, say which."""
    if backend == "tensorflow":
        check_installed("--backend tensorflow")
    if executor != "auto":
        check_installed("--executor")


def check_installed(flag: str) -> None:
    """Raise the error that says how to install TensorFlow for a flag, if there is none."""
    if not locate.is_installed():
        require_tensorflow(flag)


def _combined(*decorators: Callable[[Any], Any]) -> Callable[[_Command], _Command]:
    def decorate(command: _Command) -> _Command:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
op_library = click.option(
    "--op-library",
    "op_libraries",
    multiple=True,
    metavar="FILE|PACKAGE",
    help="A library of custom ops. May be repeated.",
)
precision = click.option(
    "--precision",
    type=click.Choice(PRECISIONS),
    default=FULL,
    help="Of the weights. A lower one is faster and less exact.",
)
model_file = _combined(
    click.argument("path", metavar="MODEL", type=click.Path()),
    click.option("--weights", type=click.Path(), help="The weights, if MODEL is Keras's JSON."),
    click.option("--tags", callback=split_tags, help="A SavedModel's tag set, with commas."),
    op_library,
)
model_call = _combined(
    model_file,
    click.argument("inputs", nargs=-1, metavar="[[NAME=]INPUT]..."),
    click.option("-s", "--signature", help="The signature, if not the default."),
    click.option("--select", multiple=True, metavar="NAME", help="An output to keep; repeatable."),
    click.option("--freeze", is_flag=True, help="Turn variables into constants first."),
    precision,
    click.option("--backend", type=click.Choice(BACKENDS), default="auto"),
    click.option("--executor", type=click.Choice(EXECUTORS), default="auto"),
    click.option("--intra-op-threads", type=click.IntRange(0), help="Threads for each op."),
)


@dataclass
class Choice:
    """The model and the signature that the arguments of `model_call` choose."""

    path: str
    weights: str | None
    tags: list[str] | None
    op_libraries: tuple[str, ...]
    signature: str | None
    select: tuple[str, ...]
    freeze: bool
    precision: str
    backend: str
    executor: str
    intra_op_threads: int | None

    def load(self, executor: str | None = None) -> tuple[tfcy.Model, tfcy.Signature]:
        """Load the model and the signature. An `executor` also selects TensorFlow's back end."""
        require_tensorflow_for(self.backend, self.executor)
        model = tfcy.load(
            self.path,
            self.tags,
            self.op_libraries,
            self.freeze,
            weights=self.weights,
            precision=FULL if executor else self.precision,
            backend="tensorflow" if executor else self.backend,
            executor=executor or self.executor,
            intra_op_threads=self.intra_op_threads,
        )
        signature = model._default if self.signature is None else model.signatures[self.signature]
        if signature is None:
            raise tfcy.errors.InvalidArgumentError(
                f"choose a signature with --signature; the model has {list_names(model.signatures)}"
            )
        if self.select:
            signature = signature.select(*self.select)
        check_signature_is_lowered(signature)
        return model, signature
