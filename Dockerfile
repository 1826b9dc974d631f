# docker build --target cpu -t cyclegan-runner .
# docker build --target gpu -t cyclegan-runner:gpu .
# docker run --gpus all --shm-size=1g --ulimit memlock=-1 -v "$PWD:/workspace" --user "$(id -u)" cyclegan-runner:gpu
ARG CPU_BASE=debian:bookworm-slim
ARG GPU_BASE=ubuntu:24.04
ARG GPU_BUILD_BASE=${GPU_BASE}

FROM ${GPU_BUILD_BASE} AS gpu-build
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install -y --no-install-recommends build-essential ca-certificates libopenmpi-dev python3-dev python3-venv \
    && rm -rf /var/lib/apt/lists/*
WORKDIR /opt/runner
COPY requirements requirements
COPY scripts/setup scripts/install-horovod scripts/
COPY cyclegan_runner/_internal/services/cluster/*horovod* cyclegan_runner/_internal/services/cluster/
RUN ./scripts/setup gpu geo && ./scripts/install-horovod --mpi --nccl

# CUDA and NCCL come from the lock file. NVIDIA's own base would only add a demand for a recent driver.
FROM ${GPU_BASE} AS gpu
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates openmpi-bin openssh-client python3 \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home --uid 10001 runner \
    && install -d -o runner /workspace
COPY --from=gpu-build /opt/runner/.venv /opt/runner/.venv
COPY . /opt/runner
ENV NVIDIA_VISIBLE_DEVICES=all NVIDIA_DRIVER_CAPABILITIES=compute,utility
ENV PATH=/opt/runner/.venv/bin:$PATH
USER 10001
WORKDIR /workspace
ENTRYPOINT ["python", "/opt/runner/main.py"]

FROM ${CPU_BASE} AS cpu-build
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install -y --no-install-recommends build-essential ca-certificates python3-dev python3-venv \
    && rm -rf /var/lib/apt/lists/*
WORKDIR /opt/runner
COPY requirements requirements
COPY scripts/setup scripts/install-horovod scripts/
COPY cyclegan_runner/_internal/services/cluster/*horovod* cyclegan_runner/_internal/services/cluster/
RUN ./scripts/setup geo && ./scripts/install-horovod

FROM ${CPU_BASE} AS cpu
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates python3 \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home --uid 10001 runner \
    && install -d -o runner /workspace
COPY --from=cpu-build /opt/runner/.venv /opt/runner/.venv
COPY . /opt/runner
ENV PATH=/opt/runner/.venv/bin:$PATH
USER 10001
WORKDIR /workspace
ENTRYPOINT ["python", "/opt/runner/main.py"]
