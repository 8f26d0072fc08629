from typing import Any, final

import numpy as np
from typing_extensions import disjoint_base

@disjoint_base
class TensorHolder: ...

@final
class FeedSpec:
    def __new__(
        cls,
        label: str,
        code: int,
        shape: tuple[int | None, ...] | None,
        private: bool,
        parcel: bool = False,
    ) -> FeedSpec: ...
    @property
    def label(self) -> str: ...
    @property
    def dtype(self) -> np.dtype[Any]: ...
    @property
    def shape(self) -> tuple[int | None, ...] | None: ...

@final
class Parcel(TensorHolder):
    def __init__(self, /, *args: object, **kwargs: object) -> None: ...
