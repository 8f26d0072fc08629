"""Rewrite the _descriptors.pb files and op_defs.bin from the installed TensorFlow.

It needs tensorflow, tensorflow-serving-api and a built tfcy.

The wheels have no .proto files, and importing their _pb2.py files imports all of TensorFlow. Each
holds its descriptor as a bytes literal, which this script reads without running anything.
"""

import ast
from importlib.util import find_spec
from pathlib import Path

from google.protobuf import descriptor_pb2

import tfcy

ROOTS = [
    "tensorflow/core/example/example.proto",
    "tensorflow/core/framework/kernel_def.proto",
    "tensorflow/core/framework/summary.proto",
    "tensorflow/core/framework/variable.proto",
    "tensorflow/core/protobuf/config.proto",
    "tensorflow/core/protobuf/saved_model.proto",
    "tensorflow/core/protobuf/tensor_bundle.proto",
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


def describe(name, package, messages, services=None, dependency=(), enums=None):
    """Describe a file. A field is 'TYPE NAME=NUMBER', and by default its number is its place.

    A type may begin with 'repeated ', 'map ' for a map from strings, or 'oneof '.
    """
    field = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(
        name=name, package=package, dependency=dependency, syntax="proto3"
    )
    for enum, values in (enums or {}).items():
        file.enum_type.add(
            name=enum, value=[{"name": v, "number": i} for i, v in enumerate(values)]
        )

    def add_field(message, kind, name, number, label=field.LABEL_OPTIONAL):
        entry = message.field.add(name=name, number=number, label=label)
        if kind.islower():
            entry.type = field.Type.Value(f"TYPE_{kind.upper()}")
        else:
            entry.type = field.TYPE_ENUM if kind in (enums or ()) else field.TYPE_MESSAGE
            entry.type_name = kind if kind.startswith(".") else f".{package}.{kind}"
        return entry

    made = {}
    for path, fields in messages.items():
        outer, _, own = path.rpartition(".")
        message = made[path] = (made[outer].nested_type if outer else file.message_type).add(
            name=own
        )
        for position, text in enumerate(filter(None, fields.split("; ")), 1):
            *form, kind, key = text.split()
            key, _, number = key.partition("=")
            if form == ["map"]:
                pair = message.nested_type.add(
                    name=f"{key.title()}Entry", options={"map_entry": True}
                )
                add_field(pair, "string", "key", 1), add_field(pair, kind, "value", 2)
                kind = f"{path}.{pair.name}"
            label = (
                field.LABEL_REPEATED if form in (["map"], ["repeated"]) else field.LABEL_OPTIONAL
            )
            entry = add_field(message, kind, key, int(number or position), label)
            if form == ["oneof"]:
                entry.oneof_index = 0
                if not message.oneof_decl:
                    message.oneof_decl.add(name="parameter_choice")
    for service, methods in (services or {}).items():
        file.service.add(name=service, method=methods)
    return file


def describe_method(name, request=None, streams=False):
    """Describe a method of the Open Inference Protocol, whose messages are named after it."""
    return descriptor_pb2.MethodDescriptorProto(
        name=name,
        input_type=f".inference.{request or name}Request",
        output_type=f".inference.{name}Response",
        **({"client_streaming": True, "server_streaming": True} if streams else {}),
    )


def describe_flag_files():
    """Describe the messages that tensorflow-serving-api leaves out. They are read only as text."""
    number, switch, text = (f".google.protobuf.{kind}Value" for kind in ("Int64", "Bool", "String"))
    messages = {
        "PrometheusConfig": "bool enable; string path",
        "MonitoringConfig": "PrometheusConfig prometheus_config",
        "SSLConfig": "string server_key; string server_cert; string custom_ca; bool client_verify",
        "BatchingParameters": (
            f"{number} max_batch_size; {number} batch_timeout_micros; "
            f"{number} max_enqueued_batches; {number} num_batch_threads; {text} thread_pool_name; "
            "repeated int64 allowed_batch_sizes; bool pad_variable_length_inputs; "
            f"{switch} enable_large_batch_splitting; {number} max_execution_batch_size"
        ),
    }
    wrappers = ["google/protobuf/wrappers.proto"]
    return describe("tfcy/flag_files.proto", "tensorflow.serving", messages, dependency=wrappers)


def triton_messages():
    """Return the messages of Triton's extensions, with only the fields that tfcy uses."""

    def durations(names):
        return "; ".join(f"StatisticDuration {name}" for name in names.split())

    model, steps = "string name; string version", "compute_input compute_infer compute_output"
    refused = ["RepositoryModelLoad", "RepositoryModelUnload", "TraceSetting", "LogSettings"]
    refused += [
        f"{memory}SharedMemory{action}"
        for memory in ("System", "Cuda")
        for action in ("Status", "Register", "Unregister")
    ]
    return {
        "ModelStreamInferResponse": "string error_message; ModelInferResponse infer_response",
        "ModelInferHead": "string model_name; string model_version; string id",  # of a request
        "ModelConfigRequest": model,
        "ModelConfigResponse": "ModelConfig config",
        "ModelConfig": (
            "string name; string platform; ModelVersionPolicy version_policy; "
            "int32 max_batch_size; repeated ModelInput input; repeated ModelOutput output; "
            "ModelDynamicBatching dynamic_batching=11; string backend=17"
        ),
        "ModelInput": "string name; DataType data_type; repeated int64 dims=4; bool optional=8",
        "ModelOutput": "string name; DataType data_type; repeated int64 dims",
        "ModelVersionPolicy": "; ".join(
            f"ModelVersionPolicy.{kind} {kind.lower()}" for kind in ("Latest", "All", "Specific")
        ),
        "ModelVersionPolicy.Latest": "uint32 num_versions",
        "ModelVersionPolicy.All": "",
        "ModelVersionPolicy.Specific": "repeated int64 versions",
        "ModelDynamicBatching": (
            "repeated int32 preferred_batch_size; uint64 max_queue_delay_microseconds"
        ),
        "ModelStatisticsRequest": model,
        "ModelStatisticsResponse": "repeated ModelStatistics model_stats",
        "ModelStatistics": (
            f"{model}; uint64 last_inference; uint64 inference_count; uint64 execution_count; "
            "InferStatistics inference_stats; repeated InferBatchStatistics batch_stats"
        ),
        "StatisticDuration": "uint64 count; uint64 ns",
        "InferStatistics": durations(f"success fail queue {steps} cache_hit cache_miss"),
        "InferBatchStatistics": f"uint64 batch_size; {durations(steps)}",
        "RepositoryIndexRequest": "string repository_name; bool ready",
        "RepositoryIndexResponse": "repeated RepositoryIndexResponse.ModelIndex models",
        "RepositoryIndexResponse.ModelIndex": f"{model}; string state; string reason",
        **{f"{method}{part}": "" for method in refused for part in ("Request", "Response")},
    }


def describe_open_inference():
    """Describe the gRPC service of the Open Inference Protocol, with Triton's extensions."""
    parameters = "map InferParameter parameters"
    described = "string name; string datatype; repeated int64 shape"
    tensor = f"{described}; {parameters}; InferTensorContents contents"
    call = f"string model_name; string model_version; string id; {parameters}"
    contents = [("bool", "bool"), ("int32", "int"), ("int64", "int64"), ("uint32", "uint")]
    contents += [("uint64", "uint64"), ("float", "fp32"), ("double", "fp64"), ("bytes", "bytes")]
    choices = ("bool", "int64", "string", "double", "uint64")
    messages = {
        "ServerLiveRequest": "",
        "ServerLiveResponse": "bool live",
        "ServerReadyRequest": "",
        "ServerReadyResponse": "bool ready",
        "ModelReadyRequest": "string name; string version",
        "ModelReadyResponse": "bool ready",
        "ServerMetadataRequest": "",
        "ServerMetadataResponse": "string name; string version; repeated string extensions",
        "ModelMetadataRequest": "string name; string version",
        "ModelMetadataResponse": (
            "string name; repeated string versions; string platform; "
            "repeated ModelMetadataResponse.TensorMetadata inputs; "
            "repeated ModelMetadataResponse.TensorMetadata outputs"
        ),
        "ModelMetadataResponse.TensorMetadata": described,
        "InferParameter": "; ".join(f"oneof {kind} {kind}_param" for kind in choices),
        "InferTensorContents": "; ".join(f"repeated {t} {name}_contents" for t, name in contents),
        "ModelInferRequest": (
            f"{call}; repeated ModelInferRequest.InferInputTensor inputs; "
            "repeated ModelInferRequest.InferRequestedOutputTensor outputs; "
            "repeated bytes raw_input_contents"
        ),
        "ModelInferRequest.InferInputTensor": tensor,
        "ModelInferRequest.InferRequestedOutputTensor": f"string name; {parameters}",
        "ModelInferResponse": (
            f"{call}; repeated ModelInferResponse.InferOutputTensor outputs; "
            "repeated bytes raw_output_contents"
        ),
        "ModelInferResponse.InferOutputTensor": tensor,
        **triton_messages(),
    }
    methods = [
        describe_method(n.removesuffix("Request")) for n in messages if n.endswith("Request")
    ]
    methods.append(describe_method("ModelStreamInfer", "ModelInfer", streams=True))
    types = (
        "INVALID BOOL UINT8 UINT16 UINT32 UINT64 INT8 INT16 INT32 INT64 FP16 FP32 FP64 STRING BF16"
    )
    enums = {"DataType": [f"TYPE_{name}" for name in types.split()]}
    services = {"GRPCInferenceService": methods}
    return describe("tfcy/open_inference.proto", "inference", messages, services, enums=enums)


def write(descriptors, folder):
    data = descriptor_pb2.FileDescriptorSet(file=descriptors).SerializeToString()
    (folder / "_descriptors.pb").write_bytes(data)
    print(f"wrote {len(descriptors)} descriptors to {folder}")


def write_op_defs(file):
    """Write the library's OpDefs without their prose, as tfcy/_ir/registry.py reads them."""
    lines, body = [f"The ops of TensorFlow {tfcy.runtime_info().version}"], b""
    for name, op_def in sorted(tfcy.raw_ops.op_defs().items()):
        op_def.ClearField("summary")
        for part in (op_def, *op_def.input_arg, *op_def.output_arg, *op_def.attr):
            part.ClearField("description")
        data = op_def.SerializeToString(deterministic=True)
        lines.append(f"{name} {len(body)} {len(data)}")
        body += data
    file.write_bytes("\n".join(lines).encode() + b"\n\n" + body)
    print(f"wrote {len(lines) - 1} ops to {file}")


def main():
    files = {}
    for root in ROOTS:
        add_with_dependencies(root, files)
    core = list(files.values())
    write(core, PACKAGE)
    for root in SERVING_ROOTS:
        add_with_dependencies(root, files)
    own = [describe_flag_files(), describe_open_inference()]
    write([*list(files.values())[len(core) :], *own], PACKAGE / "serving")
    write_op_defs(PACKAGE / "_ir" / "op_defs.bin")


if __name__ == "__main__":
    main()
