"""The HTTP routes that name a model, and those of Triton's extensions."""

from __future__ import annotations

import re
from collections.abc import Container
from typing import NamedTuple

LONGEST_PATH = 4096
_VERSION = r"/versions/(?P<version>\d{1,19})"
_V1 = rf"/v1/models/(?P<name>.+?)(?:{_VERSION}|/labels/(?P<label>[^/]+?))?"
_V2 = rf"/v2/models/(?P<name>.+?)(?:{_VERSION})?"
_REFUSED = [  # The method of such a route is the name of the extension that it needs.
    ("/v2/systemsharedmemory/.+", "system_shared_memory"),
    ("/v2/cudasharedmemory/.+", "cuda_shared_memory"),
    ("/v2(?:/models/.+)?/trace/setting", "trace"),
    ("/v2/logging", "logging"),
    ("/v2/models/.+/generate(?:_stream)?", "generate"),
]
# Each pattern comes with the method of a path that names none.
_PATTERNS = {
    "POST": [
        (_V1 + ":(?P<method>predict|classify|regress)", ""),
        (_V2 + "/(?P<method>infer)", ""),
        ("/v2/repository/index", "index"),
        ("/v2/repository/models/.+/(?:load|unload)", "model_repository"),
        *_REFUSED,
    ],
    "GET": [
        (_V1 + "(?:/(?P<method>metadata))?", "status"),
        (_V2 + "(?:/(?P<method>ready))?", "model_metadata"),
        (_V2 + "/(?P<method>config|stats)", ""),
        *_REFUSED,
    ],
}
EXTENSION_METHODS = {"config", "stats", "index", "model_repository", *dict(_REFUSED).values()}


class Route(NamedTuple):
    """The model, the version or label, and the method that a path names."""

    name: str
    version: int | None
    label: str | None
    method: str


def find(verb: str, path: str, models: Container[str]) -> Route | None:
    """Parse a path, or return None if it is no such route.

    The path has been percent-decoded, so a slash counts as part of a name only if a model has it.
    """
    if len(path) > LONGEST_PATH:
        return None
    # For a model that is named "stats", the same path asks for its metadata.
    if (verb, path) == ("GET", "/v2/models/stats") and "stats" not in models:
        return Route("", None, None, "stats")
    for pattern, default in _PATTERNS.get(verb, ()):
        if match := re.fullmatch(pattern, path, re.IGNORECASE | re.ASCII | re.DOTALL):
            parts = match.groupdict()
            if "/" not in (name := parts.get("name", "")) or name in models:
                version = int(parts["version"]) if parts.get("version") else None
                method = (parts.get("method") or default).lower()
                return Route(name, version, parts.get("label"), method)
    return None
