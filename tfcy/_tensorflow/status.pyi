from typing import final

@final
class Status: ...

@final
class Buffer: ...
