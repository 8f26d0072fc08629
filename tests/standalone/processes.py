"""Runs code in a process that must never load TensorFlow, and makes models for it."""

import os
import signal
import sys
import textwrap
import traceback
from pathlib import Path

import numpy as np
from google.protobuf import text_format

import tfcy
from tests.support import run_python

_PRELUDE = """
import asyncio, gc, os, sys, threading, time
import numpy as np, pytest, tfcy
from tests.support import *
from tests.standalone.processes import *
"""


def has_loaded_tensorflow():
    return "libtensorflow" in Path("/proc/self/maps").read_text()


def run_without_tensorflow(code, *arguments):
    """Run `code` as a function, and check that it loads no TensorFlow and leaves nothing behind."""
    body = textwrap.indent(textwrap.dedent(code), "    ")
    checks = """
        main()
        gc.collect()
        assert (tfcy.stats().live_tensors, tfcy.stats().pinned_arrays) == (0, 0), tfcy.stats()
        assert not has_loaded_tensorflow()
    """
    run_python(f"def main():{body}\n{textwrap.dedent(checks)}", *arguments, prelude=_PRELUDE)


def in_child(function):
    """Call `function` in a forked child, and check that it returns within a minute."""
    if child := os.fork():
        assert os.waitpid(child, 0)[1] == 0
        return
    signal.alarm(60)
    try:
        function()
        assert not has_loaded_tensorflow()
    except BaseException:
        traceback.print_exc()
        sys.stderr.flush()
        os._exit(1)
    os._exit(0)


def images(count, seed=0):
    return np.random.default_rng(seed).random((count, 8, 8), np.float32)


def _tensor(name, dtype, *shape):
    dims = " ".join(f"dim {{ size: {size} }}" for size in shape)
    return f'value {{ name: "{name}:0" dtype: {dtype} tensor_shape {{ {dims} }} }}'


def _placeholder(name, dtype, *shape):
    dims = " ".join(f"dim {{ size: {size} }}" for size in shape)
    return f"""node {{
        name: "{name}" op: "Placeholder"
        attr {{ key: "dtype" value {{ type: {dtype} }} }}
        attr {{ key: "shape" value {{ shape {{ {dims} }} }} }}
    }}"""


def write_square_model(folder):
    """Write a model that squares `x`, and ignores the strings in `words` and `mode`."""
    text = f"""meta_graphs {{
        meta_info_def {{ tags: "serve" }}
        graph_def {{
            versions {{ producer: 1900 }}
            {_placeholder("x", "DT_FLOAT", -1, -1)}
            {_placeholder("words", "DT_STRING", -1, -1)}
            {_placeholder("mode", "DT_STRING")}
            node {{
                name: "y" op: "Square" input: "x" attr {{ key: "T" value {{ type: DT_FLOAT }} }}
            }}
        }}
        signature_def {{ key: "serving_default" value {{
            inputs {{ key: "x" {_tensor("x", "DT_FLOAT", -1, -1)} }}
            inputs {{ key: "words" {_tensor("words", "DT_STRING", -1, -1)} }}
            inputs {{ key: "mode" {_tensor("mode", "DT_STRING")} }}
            outputs {{ key: "y" {_tensor("y", "DT_FLOAT", -1, -1)} }}
        }} }}
    }}"""
    message = text_format.Parse(text, tfcy.protos.SavedModel())
    (folder / "saved_model.pb").write_bytes(message.SerializeToString())
    return folder
