# docker build --target cpu -t cyclegan-runner .
# docker build --target gpu -t cyclegan-runner:gpu .
ARG CPU_BASE=debian:bookworm-slim
ARG GPU_BUILD_BASE=nvidia/cuda:12.9.1-devel-ubuntu24.04
ARG GPU_BASE=nvidia/cuda:12.9.1-base-ubuntu24.04

FROM ${GPU_BUILD_BASE} AS gpu-build
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install -y --no-install-recommends build-essential ca-certificates libopenmpi-dev python3-dev python3-venv \
    && rm -rf /var/lib/apt/lists/*
WORKDIR /opt/runner
COPY requirements requirements
COPY scripts/setup scripts/install-horovod scripts/
COPY cyclegan_runner/_internal/cluster/build_horovod.py cyclegan_runner/_internal/cluster/
RUN ./scripts/setup gpu && ./scripts/install-horovod --mpi --nccl

# CUDA's libraries and NCCL come from the lock file, so this base needs no more than the driver's hooks.
FROM ${GPU_BASE} AS gpu
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates openmpi-bin openssh-client python3 \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home --uid 10001 runner \
    && install -d -o runner /workspace
COPY --from=gpu-build /opt/runner/.venv /opt/runner/.venv
COPY . /opt/runner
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
COPY cyclegan_runner/_internal/cluster/build_horovod.py cyclegan_runner/_internal/cluster/
RUN ./scripts/install-horovod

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
