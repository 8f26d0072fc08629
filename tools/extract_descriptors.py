"""Rewrite the _descriptors.pb files from the installed tensorflow and tensorflow-serving-api.

The wheels have no .proto files, and importing their _pb2.py files imports all of TensorFlow. Each
holds its descriptor as a bytes literal, which this script reads without running anything.
"""

import ast
from importlib.util import find_spec
from pathlib import Path

from google.protobuf import descriptor_pb2

ROOTS = [
    "tensorflow/core/example/example.proto",
    "tensorflow/core/framework/kernel_def.proto",
    "tensorflow/core/framework/summary.proto",
    "tensorflow/core/framework/variable.proto",
    "tensorflow/core/protobuf/config.proto",
    "tensorflow/core/protobuf/saved_model.proto",
    "tensorflow/python/training/checkpoint_state.proto",
]
SERVING_ROOTS = [
    f"tensorflow_serving/apis/{name}.proto"
    for name in ("model_service", "prediction_log", "prediction_service")
]
SITE_PACKAGES = Path(find_spec("tensorflow").origin).parent.parent
PACKAGE = Path(__file__).parent.parent / "tfcy"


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


def describe_flag_files():
    """Describe the messages that tensorflow-serving-api leaves out. They are read only as text."""
    field = descriptor_pb2.FieldDescriptorProto
    number, switch, text = (f".google.protobuf.{kind}Value" for kind in ("Int64", "Bool", "String"))
    messages = {
        "PrometheusConfig": {"enable": field.TYPE_BOOL, "path": field.TYPE_STRING},
        "MonitoringConfig": {"prometheus_config": ".tensorflow.serving.PrometheusConfig"},
        "BatchingParameters": {
            "max_batch_size": number,
            "batch_timeout_micros": number,
            "max_enqueued_batches": number,
            "num_batch_threads": number,
            "thread_pool_name": text,
            "allowed_batch_sizes": [field.TYPE_INT64],
            "pad_variable_length_inputs": field.TYPE_BOOL,
            "enable_large_batch_splitting": switch,
            "max_execution_batch_size": number,
        },
    }
    file = descriptor_pb2.FileDescriptorProto(
        name="tfcy/flag_files.proto",
        package="tensorflow.serving",
        dependency=["google/protobuf/wrappers.proto"],
        syntax="proto3",
    )
    for name, fields in messages.items():
        message = file.message_type.add(name=name)
        for position, (key, kind) in enumerate(fields.items(), 1):
            entry = message.field.add(name=key, number=position, label=field.LABEL_OPTIONAL)
            if isinstance(kind, list):
                entry.label, [kind] = field.LABEL_REPEATED, kind
            if isinstance(kind, str):
                entry.type, entry.type_name = field.TYPE_MESSAGE, kind
            else:
                entry.type = kind
    return file


def write(descriptors, folder):
    data = descriptor_pb2.FileDescriptorSet(file=descriptors).SerializeToString()
    (folder / "_descriptors.pb").write_bytes(data)
    print(f"wrote {len(descriptors)} descriptors to {folder}")


def main():
    files = {}
    for root in ROOTS:
        add_with_dependencies(root, files)
    core = list(files.values())
    write(core, PACKAGE)
    for root in SERVING_ROOTS:
        add_with_dependencies(root, files)
    write([*list(files.values())[len(core) :], describe_flag_files()], PACKAGE / "serving")


if __name__ == "__main__":
    main()
