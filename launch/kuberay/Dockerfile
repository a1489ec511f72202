# From the repository's root: docker build -f launch/kuberay/Dockerfile -t bias-eval:0.3.0 .
FROM vllm/vllm-openai:v0.32.0

# The base image lacks `python`, which KubeRay's submitter calls, and `wget`, with which older operators probe.
# hadolint ignore=DL3008
RUN ln -sf "$(command -v python3)" /usr/local/bin/python \
    && apt-get update \
    && apt-get install -y --no-install-recommends wget \
    && rm -rf /var/lib/apt/lists/*

WORKDIR /opt/bias-eval
COPY pyproject.toml README.md LICENSE ./
COPY evaluator evaluator
COPY bias_eval bias_eval
# The base image has vLLM. KubeRay submits jobs through Ray's dashboard, which is in ray[default].
# uv keeps the image's NCCL, which pip would replace with the older one that torch names.
RUN uv pip install --system --no-cache . "ray[default]==2.61.0"

WORKDIR /volume
ENV HF_HOME=/volume/models XDG_CACHE_HOME=/volume/cache
ENTRYPOINT []
