from collections.abc import Callable
from typing import final

from tfcy._backends.executable import Executable

@final
class Deferred(Executable):
    def __new__(cls, make: Callable[[], Executable], like: Executable) -> Deferred: ...
