"""TensorFlow Serving's protocol and the Open Inference Protocol, over HTTP and gRPC."""
