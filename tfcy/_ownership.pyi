from typing import final

@final
class TensorOwner:
    def __buffer__(self, flags: int, /) -> memoryview: ...

def release_arrays() -> None: ...
