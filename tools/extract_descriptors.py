"""Rewrite tfcy/_descriptors.pb from the installed TensorFlow wheel.

The wheel has no .proto files, and importing its _pb2.py files imports all of TensorFlow. Each
holds its descriptor as a bytes literal, which this script reads without running anything.
"""

import ast
from importlib.util import find_spec
from pathlib import Path

from google.protobuf import descriptor_pb2

ROOTS = [
    "tensorflow/core/example/example.proto",
    "tensorflow/core/framework/kernel_def.proto",
    "tensorflow/core/framework/variable.proto",
    "tensorflow/core/protobuf/config.proto",
    "tensorflow/core/protobuf/saved_model.proto",
    "tensorflow/python/training/checkpoint_state.proto",
]
SITE_PACKAGES = Path(find_spec("tensorflow").origin).parent.parent
OUTPUT = Path(__file__).parent.parent / "tfcy" / "_descriptors.pb"


def read_descriptor(name):
    module = name.removesuffix(".proto") + "_pb2.py"
    folders = [SITE_PACKAGES, SITE_PACKAGES / "tensorflow", SITE_PACKAGES / "tensorflow/compiler"]
    source = next(folder / module for folder in folders if (folder / module).exists())
    for node in ast.walk(ast.parse(source.read_text())):
        if isinstance(node, ast.Call) and getattr(node.func, "attr", "") == "AddSerializedFile":
            return descriptor_pb2.FileDescriptorProto.FromString(node.args[0].value)
    raise LookupError(f"{source} holds no descriptor")


def add_with_dependencies(name, files):
    if name not in files:
        descriptor = read_descriptor(name)
        for dependency in descriptor.dependency:
            add_with_dependencies(dependency, files)
        files[name] = descriptor


def main():
    files = {}
    for root in ROOTS:
        add_with_dependencies(root, files)
    OUTPUT.write_bytes(descriptor_pb2.FileDescriptorSet(file=files.values()).SerializeToString())
    print(f"wrote {len(files)} descriptors to {OUTPUT}")


if __name__ == "__main__":
    main()
