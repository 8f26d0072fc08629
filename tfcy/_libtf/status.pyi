from typing import final

@final
class Status: ...

@final
class Buffer: ...

@final
class Scratch:
    def __new__(cls, count: int, itemsize: int) -> Scratch: ...

@final
class TensorHandle: ...
