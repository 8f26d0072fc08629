from typing import Any, final

import numpy as np
from typing_extensions import disjoint_base

@disjoint_base
class TensorHolder:
    """The base of `Tensor`: an object that holds a value in the form that a run reads."""

@final
class FeedSpec:
    def __new__(
        cls,
        label: str,
        code: int,
        shape: tuple[int | None, ...] | None,
        private: bool,
        takes_variant: bool = False,
        is_counted: bool = True,
    ) -> FeedSpec: ...
    @property
    def label(self) -> str: ...
    @property
    def dtype(self) -> np.dtype[Any]: ...
    @property
    def shape(self) -> tuple[int | None, ...] | None: ...

@final
class VariantTensor(TensorHolder):
    def __init__(self, /, *args: object, **kwargs: object) -> None: ...
