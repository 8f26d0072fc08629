FROM python:3.13 AS build
# With `--build-arg EXTRAS=serve` the image has no TensorFlow, and serves what compiles whole.
ARG EXTRAS=cpu,serve
COPY . /source
RUN python -m venv /opt/tfcy && /opt/tfcy/bin/pip install --no-cache-dir "/source[$EXTRAS]"

FROM python:3.13-slim
COPY --from=build /opt/tfcy /opt/tfcy
ENV PATH=/opt/tfcy/bin:$PATH MODEL_BASE_PATH=/models MODEL_NAME=model
USER 65534:65534
EXPOSE 8500 8501
# The shell fills in the variables, and `exec` lets the server have the signals. A container's first
# process loses a SIGTERM that comes before its handler, unless the signal is blocked until then.
ENTRYPOINT ["sh", "-c", "exec env --block-signal=TERM tfcy serve --host=:: --model_name=\"$MODEL_NAME\" --model_base_path=\"$MODEL_BASE_PATH/$MODEL_NAME\" \"$@\"", "tfcy"]
