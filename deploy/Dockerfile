# From the repository's root: docker build --file deploy/Dockerfile --tag podium .
# deploy/cuda.yml sets these arguments for CUDA. Both images need the same release of Python.
ARG BUILD_IMAGE=ubuntu:24.04
ARG RUN_IMAGE=ubuntu:24.04

FROM ${BUILD_IMAGE} AS build
RUN apt-get update \
    && apt-get install --yes --no-install-recommends build-essential ca-certificates git python3-venv
RUN python3 -m venv /opt/podium
WORKDIR /source
COPY constraints.txt backends/llama_build/lean.cmake ./
ENV PATH=/opt/podium/bin:$PATH PIP_NO_CACHE_DIR=1

# For any x86-64 processor with AVX2 (Haswell, Zen), not just this one. Arm ignores these flags,
# and gets the compiler's default of Armv8-A.
ARG CPU_FLAGS="-DGGML_SSE42=ON -DGGML_AVX=ON -DGGML_AVX2=ON -DGGML_BMI2=ON -DGGML_FMA=ON -DGGML_F16C=ON"
ARG GPU_FLAGS=""
# llama.cpp has a layer of its own, so that a change to Podium does not compile it again.
RUN CMAKE_ARGS="-DCMAKE_PROJECT_INCLUDE=/source/lean.cmake -DGGML_NATIVE=OFF ${CPU_FLAGS} ${GPU_FLAGS}" \
    pip install --constraint constraints.txt --no-binary llama-cpp-python llama-cpp-python
COPY . .
# pip goes on if the CPU kernels do not compile, but an image must not lack them.
RUN pip install --constraint constraints.txt . \
    && { [ "$(uname -m)" != x86_64 ] || ls /opt/podium/lib/*/site-packages/backends/llama/kernels/*.so; }

FROM ${RUN_IMAGE}
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates curl libgomp1 python3 \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --create-home podium \
    && install --directory --owner podium --group podium /models
COPY --from=build /opt/podium /opt/podium
ENV PATH=/opt/podium/bin:$PATH PODIUM_MODELS_PATH=/models PODIUM_ADDRESS=:8080
USER 10001
WORKDIR /home/podium
VOLUME /models
EXPOSE 8080
ENTRYPOINT ["podium"]
CMD ["run"]
