from typing import Any, NoReturn, final

import numpy as np

from tfcy._feed import FeedSpec
from tfcy._tensor import Tensor

@final
class Handle:
    def __init__(self, /, *args: object, **kwargs: object) -> None: ...
    @property
    def dtype(self) -> np.dtype[Any]: ...
    def __array__(self, dtype: object = None, copy: object = None) -> NoReturn: ...

@final
class Context:
    def execute(
        self,
        op_type: str,
        inputs: list[Handle | tuple[object, FeedSpec]],
        attrs: dict[str, bytes],
        output_count: int,
    ) -> list[Tensor | Handle]: ...
