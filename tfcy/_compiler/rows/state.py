"""Finds the op through which a run touches state, so that a message can name it."""

from __future__ import annotations

from tfcy._ir.excerpt import FEED, Excerpt
from tfcy._ir.op_effects import Effect, effects_of_type


def find_op_with(effect: Effect, excerpt: Excerpt) -> str:
    """Return the type and the name of an op with this effect, in the graph or in what it calls."""
    functions = excerpt.graph.functions
    nodes = [node for node in excerpt.graph if node.op != FEED]
    seen = set()
    for node in nodes:  # The list grows by the bodies of functions.
        if effect in effects_of_type(node.op) and (
            effect is not Effect.DRAWS or node.attr("seed").i or node.attr("seed2").i
        ):
            return f"{node.op} ({node.name!r})"
        for name in node.called_names():
            if name in functions and name not in seen:
                seen.add(name)
                body = functions[name].body
                ends = {*body.arguments, *body.results}
                nodes += (inner for inner in body if inner not in ends)
    return "an op"
