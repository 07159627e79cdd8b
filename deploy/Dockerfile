# Build from the repository's root:
#   docker build -f deploy/Dockerfile -t prefetchd .                            for ImageData
#   docker build -f deploy/Dockerfile -t prefetchd-trainer --target trainer .   with torch too
ARG BASE=python:3.11-slim

FROM ${BASE} AS wheel
WORKDIR /source
COPY . .
# This compiles the kernels. If the base has no C compiler, pip fetches one for this stage alone.
RUN pip wheel --no-cache-dir --no-deps --wheel-dir /dist .
# ImageData's workers never import torch, which with its CUDA libraries takes gigabytes.
RUN pip install --no-cache-dir --no-deps /dist/*.whl \
    && python -c "from importlib.metadata import requires; \
    needs = [need for need in requires('prefetchd') if 'extra ==' not in need]; \
    print(*(need for need in needs if not need.startswith('torch')), sep='\n')" \
    > /dist/needs.txt

FROM ${BASE} AS base
RUN --mount=from=wheel,source=/dist,target=/dist \
    pip install --no-cache-dir -r /dist/needs.txt \
    && pip install --no-cache-dir --no-deps /dist/*.whl
# A new volume takes these modes, so the daemon can make its private directory as any user.
RUN useradd --uid 10001 --create-home prefetchd \
    && install -d -m 1777 /run/prefetchd /var/cache/prefetchd
ENV XDG_CACHE_HOME=/var/cache/prefetchd

FROM base AS trainer
RUN --mount=from=wheel,source=/dist,target=/dist pip install --no-cache-dir /dist/*.whl
USER 10001:10001
CMD ["prefetchd", "demo"]

FROM base AS daemon
ENV PREFETCHD_SOCKET=/run/prefetchd/socket
USER 10001:10001
HEALTHCHECK --interval=10s --timeout=10s --start-period=30s CMD ["prefetchd", "status"]
CMD ["prefetchd"]
