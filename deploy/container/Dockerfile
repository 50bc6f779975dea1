# From the root of the checkout: docker build -f deploy/container/Dockerfile -t lazaret .

FROM rust:1.95-trixie AS build
WORKDIR /source
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/source/target \
    cargo build --release --locked && cp target/release/lazaret /lazaret

FROM debian:trixie-slim
# Mesa drives AMD's and Intel's GPUs. NVIDIA's driver is mounted from the host, and needs EGL and Xext.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install -y --no-install-recommends \
        ca-certificates libegl1 libvulkan1 libxext6 mesa-vulkan-drivers \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --user-group --home-dir /var/lib/lazaret lazaret \
    && install -d -m 700 -o lazaret -g lazaret /var/lib/lazaret
COPY --from=build /lazaret /usr/bin/lazaret

# NVIDIA's runtime mounts the Vulkan driver only for "graphics".
ENV NVIDIA_DRIVER_CAPABILITIES=compute,graphics,utility \
    HOME=/var/lib/lazaret \
    LAZARET_DATA_DIR=/var/lib/lazaret
USER 10001:10001
EXPOSE 8080 8081
ENTRYPOINT ["lazaret"]
CMD ["--help"]
