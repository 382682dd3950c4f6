# From the repository's root:
#   docker build -f docker/Dockerfile --target train -t dermai-train .
#   docker build -f docker/Dockerfile --target train-cuda -t dermai-train-cuda .
#   docker build -f docker/Dockerfile --target serve -t dermai-serve .
FROM python:3.11-slim AS base
RUN useradd --create-home --uid 1000 dermai && install -d -o dermai /workspace /artifacts
ENV PATH=/opt/dermai/bin:$PATH MLFLOW_DISABLE_TELEMETRY=true MLFLOW_MODEL_CATALOG_URI="" DVC_NO_ANALYTICS=1

FROM base AS source
RUN pip install --no-cache-dir uv
ENV UV_PROJECT_ENVIRONMENT=/opt/dermai UV_NO_CACHE=1
WORKDIR /source
COPY pyproject.toml uv.lock README.md ./
COPY dermai dermai
COPY pipelines pipelines

FROM source AS train-environment
RUN uv sync --locked --no-dev --no-editable

FROM source AS train-cuda-environment
RUN uv sync --locked --no-dev --no-editable --extra cuda

FROM source AS serve-environment
RUN uv sync --locked --no-dev --no-editable --extra postgres --no-install-package tensorflow --no-install-package keras

FROM base AS trainer
RUN apt-get update && apt-get install -y --no-install-recommends git && rm -rf /var/lib/apt/lists/*
COPY docker/pipeline.sh /usr/local/bin/pipeline.sh
USER dermai
WORKDIR /workspace
CMD ["sh", "/usr/local/bin/pipeline.sh"]

FROM trainer AS train
COPY --from=train-environment /opt/dermai /opt/dermai

# CUDA's libraries come as Python packages. The host needs only NVIDIA's driver and `--gpus all`.
FROM trainer AS train-cuda
COPY --from=train-cuda-environment /opt/dermai /opt/dermai

FROM base AS serve
COPY --from=serve-environment /opt/dermai /opt/dermai
USER dermai
WORKDIR /workspace
EXPOSE 8000
CMD ["dermai", "serve", "--host", "0.0.0.0"]
