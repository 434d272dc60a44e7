# From the repository's root:
#   docker buildx build --platform linux/amd64,linux/arm64 -f deploy/container/Dockerfile -t intentd .

FROM python:3.15-slim AS build
WORKDIR /source
COPY pyproject.toml README.md LICENSE* ./
COPY rules rules
COPY adapters adapters
COPY agent agent
RUN python -m venv /opt/intentd && /opt/intentd/bin/pip install --no-cache-dir .

FROM python:3.15-slim
# LightGBM, which `fit --fetch` uses, links to OpenMP.
RUN apt-get update && apt-get install -y --no-install-recommends libgomp1 && rm -r /var/lib/apt/lists/*
RUN useradd --no-log-init --uid 10001 --user-group --no-create-home intentd \
    && install -d -m 0700 -o intentd -g intentd /var/lib/intentd /var/cache/intentd
COPY --from=build /opt/intentd /opt/intentd

# The kernel is compiled for the processor that runs it, so at the first start and not here.
ENV PATH=/opt/intentd/bin:$PATH \
    INTENTD_STATE_DIR=/var/lib/intentd \
    NUMBA_CACHE_DIR=/var/cache/intentd
VOLUME ["/var/lib/intentd", "/var/cache/intentd"]
USER 10001:10001
HEALTHCHECK --interval=30s --timeout=10s --start-period=10m CMD ["intentd", "health"]
ENTRYPOINT ["intentd"]
CMD ["run"]
