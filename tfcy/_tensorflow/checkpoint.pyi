import os
from typing import final

from tfcy._values.ownership import TensorHandle

@final
class CheckpointReader:
    def __new__(cls, prefix: os.PathLike[str]) -> CheckpointReader: ...
    def entries(self) -> list[tuple[str, int, tuple[int, ...]]]: ...
    def read(self, name: str) -> TensorHandle: ...
