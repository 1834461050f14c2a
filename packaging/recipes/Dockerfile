# docker build --build-arg KT_REPOSITORY=URL --tag ktransformers .
FROM rust:1.95-bookworm AS kt
ARG KT_REPOSITORY
RUN cargo install --locked --no-default-features --root /opt/kt --git "$KT_REPOSITORY"

# A devel image, since flashinfer and Triton compile kernels while serving.
FROM nvidia/cuda:12.8.1-devel-ubuntu24.04
RUN apt-get update && apt-get install -y --no-install-recommends python3-dev python3-venv \
    && rm -rf /var/lib/apt/lists/*
RUN python3 -m venv /opt/venv && /opt/venv/bin/pip install --no-cache-dir 'ktransformers[sglang]==0.7.2'
ENV PATH=/opt/venv/bin:$PATH
COPY --from=kt /opt/kt/bin/kt-preflight /usr/local/bin/

# No GPU is visible during a build: --arch judges the image for the cards that it is meant for.
RUN kt-preflight preflight --python /opt/venv --arch sm89 --artifacts /opt/kt-artifacts
