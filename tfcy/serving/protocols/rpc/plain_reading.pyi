from typing import final

@final
class PlainRequest: ...
