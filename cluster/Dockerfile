# From the repository's root:
#   docker build --platform linux/amd64 -f cluster/Dockerfile -t REGISTRY/mtsweep:0.1.0 .
# The torch of PyPI brings its own CUDA libraries, so the image needs only the host's driver,
# of version 580 or later.
FROM python:3.11-slim-bookworm

# KubeRay's probes call wget, and Ray's cluster launcher needs rsync and ssh.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends openssh-client procps rsync wget \
    && rm -rf /var/lib/apt/lists/*

COPY pyproject.toml constraints.txt README.md LICENSE /opt/mtsweep/
COPY mtmodel /opt/mtsweep/mtmodel
COPY mtsweep /opt/mtsweep/mtsweep
COPY orchestrator /opt/mtsweep/orchestrator
COPY search_spaces /opt/mtsweep/search_spaces
RUN pip install --no-cache-dir --constraint /opt/mtsweep/constraints.txt \
    "/opt/mtsweep[cagrad,deepspeed,dashboards]"

# The launcher mounts its token at $HOME/.ray/auth_token, and takes /root if ENV has no HOME.
# Only uid 1000, the host's `ubuntu`, can read the token. Docker would make the folder as root.
RUN useradd --create-home --uid 1000 ray
USER ray
WORKDIR /home/ray
RUN mkdir .ray
ENV HOME=/home/ray RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0
