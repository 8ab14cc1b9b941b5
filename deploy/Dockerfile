# From the top of the checkout: docker build -f deploy/Dockerfile -t stream-lfm:0.1.0 .
FROM python:3.13.5-slim-bookworm AS build
WORKDIR /source
COPY pyproject.toml requirements.lock README.md LICENSE ./
COPY stream_lfm stream_lfm
# py-rattler only fetches the local Redis and Kafka, which a deployment does not use.
RUN python -m venv /opt/stream-lfm \
 && /opt/stream-lfm/bin/pip install --no-cache-dir -c requirements.lock ".[avro]" \
 && /opt/stream-lfm/bin/pip uninstall --yes py-rattler

FROM python:3.13.5-slim-bookworm
COPY --from=build /opt/stream-lfm /opt/stream-lfm
# Kernels are compiled for the processor they run on, so at first use and not here. /tmp is the only
# folder written to: under a read-only root, mount a volume there.
ENV PATH=/opt/stream-lfm/bin:$PATH NUMBA_CACHE_DIR=/tmp/numba HOME=/tmp PYTHONUNBUFFERED=1
WORKDIR /tmp
USER 10001:10001
EXPOSE 8000
ENTRYPOINT ["stream-lfm"]
CMD ["--help"]
