"""Shows which ops of a signature run where, and their times, for `inspect` and `bench`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import click

import tfcy
from tfcy._run.profiles import OpTime, Profile
from tfcy.cli.output import printable


def describe_run(signature: tfcy.Signature, inputs: Mapping[str, Any] | None) -> dict[str, Any]:
    """Return a signature's explanation, and with `inputs`, its profile."""
    described: dict[str, Any] = {
        "precision": signature.precision,
        "explanation": signature.explain(),
    }
    if inputs is not None:
        described["profile"] = [op._asdict() for op in signature.profile(inputs)]
    return described


def print_run(described: Mapping[str, Any]) -> None:
    texts = [described.get("explanation"), described.get("error")]
    if "profile" in described:
        texts.append(str(Profile(OpTime(**op) for op in described["profile"])))
    for text in filter(None, texts):
        click.echo("\n" + "\n".join(map(printable, text.split("\n"))))
