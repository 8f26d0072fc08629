"""Records when each op of one call ran, in the format of Chrome's and Perfetto's trace viewers."""

from __future__ import annotations

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tfcy
from tfcy import protos
from tfcy._formats import files
from tfcy._run.profiles import op_type_in


def write_trace(signature: tfcy.Signature, inputs: Mapping[str, Any], path: Path) -> None:
    options = protos.RunOptions(trace_level=protos.RunOptions.FULL_TRACE)
    metadata = protos.RunMetadata()
    feeds = signature._feeds(inputs)
    fetches = list(map(signature._context.tensor, signature._outline.run().fetches))
    for _ in range(2):  # the first run is slow
        signature._context.session.run(fetches, feeds, options, metadata)
    events = []
    for number, device in enumerate(metadata.step_stats.dev_stats):
        named = {"name": "process_name", "ph": "M", "args": {"name": device.device}}
        events += [{**event, "pid": number} for event in (named, *map(_event, device.node_stats))]
    with files.replacing(path) as stream:
        stream.write(json.dumps({"traceEvents": events}).encode())


def _event(node: Any) -> dict[str, Any]:
    return {
        "name": op_type_in(node) or node.node_name,
        "cat": "op",
        "ph": "X",
        "tid": node.thread_id,
        "ts": node.all_start_nanos / 1000 or node.all_start_micros,
        "dur": node.all_end_rel_nanos / 1000 or node.all_end_rel_micros,
        "args": {"name": node.node_name},
    }
