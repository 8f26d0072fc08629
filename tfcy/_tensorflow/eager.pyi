from collections.abc import Sequence
from typing import Any, NoReturn, final

import numpy as np

from tfcy._tensor import Tensor
from tfcy._values.feed import FeedSpec, VariantTensor

@final
class Handle:
    def __init__(self, /, *args: object, **kwargs: object) -> None: ...
    @property
    def dtype(self) -> np.dtype[Any]: ...
    def as_variant(self) -> VariantTensor: ...
    def __array__(self, dtype: object = None, copy: object = None) -> NoReturn: ...

@final
class Context:
    def hold_functions(self, definitions: dict[str, bytes]) -> None: ...
    def release_functions(self, names: list[str]) -> None: ...
    def forget_kernels(self) -> None: ...

@final
class Kernel:
    def __new__(
        cls,
        context: Context,
        op_type: str,
        specs: list[FeedSpec | None],
        attrs: dict[str, bytes],
        output_count: int,
        device: str,
    ) -> Kernel: ...
    def run(self, inputs: Sequence[Any]) -> list[Tensor | Handle]: ...
