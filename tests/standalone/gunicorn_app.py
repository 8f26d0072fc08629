"""A WSGI application that loads a model and calls it on threads as it is imported."""

import hashlib
import json
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import tfcy

model = tfcy.load(os.environ["MODEL"])
inputs = dict(np.load(os.environ["INPUTS"]))


def digest(_=None):
    return hashlib.sha256(b"".join(array.tobytes() for array in model(inputs).values())).hexdigest()


with ThreadPoolExecutor(2) as pool:
    [parents] = set(pool.map(digest, range(4)))
loaded_by = os.getpid()


def app(environ, start_response):
    answer = {"pid": os.getpid(), "own": digest(), "parents": parents, "loaded_by": loaded_by}
    start_response("200 OK", [("Content-Type", "application/json")])
    return [json.dumps(answer).encode()]
