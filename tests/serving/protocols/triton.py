"""One interface to Triton's own clients, for gRPC and for HTTP in JSON or binary."""

import tritonclient.grpc
import tritonclient.http
from tritonclient.utils import np_to_triton_dtype


class Triton:
    CHANNEL = (("grpc.enable_http_proxy", 0),)

    def __init__(self, kind, server):
        self.kind, self.module = kind, tritonclient.grpc if kind == "grpc" else tritonclient.http
        if kind == "grpc":
            self.client = self.module.InferenceServerClient(
                f"127.0.0.1:{server.port}", channel_args=self.CHANNEL
            )
        else:
            self.client = self.module.InferenceServerClient(f"127.0.0.1:{server.rest_port}")
        self._form = {} if kind == "grpc" else {"binary_data": kind == "binary"}

    def inputs(self, arrays):
        inputs = []
        for name, array in arrays.items():
            inputs.append(
                self.module.InferInput(name, array.shape, np_to_triton_dtype(array.dtype))
            )
            inputs[-1].set_data_from_numpy(array, **self._form)
        return inputs

    def infer(self, model, arrays, wanted=None, **options):
        outputs = wanted and [
            self.module.InferRequestedOutput(name, **self._form) for name in wanted
        ]
        return self.client.infer(model, self.inputs(arrays), outputs=outputs, **options)

    def as_json(self, method, *arguments):
        return getattr(self.client, method)(
            *arguments, **({"as_json": True} if self.kind == "grpc" else {})
        )

    def close(self):
        self.client.close()

    def statistics(self, *model):
        """Return the statistics, with numbers where protobuf's JSON has text or nothing."""
        if self.kind != "grpc":
            return self.client.get_inference_statistics(*model)["model_stats"]
        return _as_dict(self.client.get_inference_statistics(*model))["model_stats"]

    def config(self, *model):
        config = self.client.get_model_config(*model)
        return _as_dict(config.config) if self.kind == "grpc" else config

    def index(self):
        index = self.as_json("get_model_repository_index")
        return index["models"] if self.kind == "grpc" else index


def _as_dict(message):
    def convert(field, value):
        if field.enum_type:
            return field.enum_type.values_by_number[value].name
        if hasattr(value, "DESCRIPTOR"):
            return _as_dict(value)
        return value if isinstance(value, str | int) else [convert(field, v) for v in value]

    return {
        field.name: convert(field, getattr(message, field.name))
        for field in message.DESCRIPTOR.fields
        if not field.has_presence or message.HasField(field.name)
    }
