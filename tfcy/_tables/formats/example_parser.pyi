from collections.abc import Iterable, Mapping

from tfcy._tables.columns.nested import Array

def parse_examples(
    records: Iterable[bytes], kinds: Mapping[str, str]
) -> tuple[dict[str, tuple[Array, Array, Array | None]], dict[int, str]]: ...
