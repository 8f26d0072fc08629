"""The HTTP routes that name a model."""

from __future__ import annotations

import re
from collections.abc import Container
from typing import NamedTuple

LONGEST_PATH = 4096
_VERSION = r"/versions/(?P<version>\d{1,19})"
_V1 = rf"/v1/models/(?P<name>.+?)(?:{_VERSION}|/labels/(?P<label>[^/]+?))?"
_V2 = rf"/v2/models/(?P<name>.+?)(?:{_VERSION})?"
# Each pattern comes with the method of a path that names none.
_PATTERNS = {
    "POST": [(_V1 + ":(?P<method>predict|classify|regress)", ""), (_V2 + "/(?P<method>infer)", "")],
    "GET": [
        (_V1 + "(?:/(?P<method>metadata))?", "status"),
        (_V2 + "(?:/(?P<method>ready))?", "model_metadata"),
    ],
}


class Route(NamedTuple):
    """The model, the version or label, and the method that a path names."""

    name: str
    version: int | None
    label: str | None
    method: str


def find(verb: str, path: str, models: Container[str]) -> Route | None:
    """Parse a path, or return None if it names no model.

    The path has been percent-decoded, so a slash counts as part of a name only if a model has it.
    """
    if len(path) > LONGEST_PATH:
        return None
    for pattern, default in _PATTERNS.get(verb, ()):
        match = re.fullmatch(pattern, path, re.IGNORECASE | re.ASCII | re.DOTALL)
        if match and ("/" not in match["name"] or match["name"] in models):
            version = int(match["version"]) if match["version"] else None
            method = (match["method"] or default).lower()
            return Route(match["name"], version, match.groupdict().get("label"), method)
    return None
