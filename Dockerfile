# One image for the Ray head, the workers and the MLflow server. torch's wheels bundle the CUDA libraries.
FROM python:3.14-slim-bookworm

# DeepSpeed imports Triton on a GPU, which compiles a small driver.
RUN apt-get update && apt-get install --yes --no-install-recommends gcc libc6-dev && rm -rf /var/lib/apt/lists/*

COPY . /tmp/framecast
RUN pip install --no-cache-dir --constraint /tmp/framecast/constraints.txt '/tmp/framecast[s3,server]' \
    && rm -rf /tmp/framecast

# ray_bootstrap_config.yaml stops a Ray head from querying cloud metadata services.
RUN useradd --create-home --uid 1000 framecast && echo '{}' > /home/framecast/ray_bootstrap_config.yaml
USER 1000
WORKDIR /home/framecast
ENV RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=disabled RAY_GRAFANA_HOST=DISABLED \
    MLFLOW_DISABLE_TELEMETRY=true MLFLOW_MODEL_CATALOG_URI=""
# GKE mounts the NVIDIA driver at /usr/local/nvidia.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64 PATH=$PATH:/usr/local/nvidia/bin
CMD ["framecast", "--help"]
