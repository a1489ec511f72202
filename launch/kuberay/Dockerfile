# From the repository's root: docker build -f launch/kuberay/Dockerfile -t bias-eval:0.1.0 .
FROM vllm/vllm-openai:v0.32.0

WORKDIR /opt/bias-eval
COPY pyproject.toml README.md LICENSE ./
COPY evaluator evaluator
# The base image has vLLM. KubeRay submits jobs through Ray's dashboard, which is in ray[default].
RUN python3 -m pip install --no-cache-dir . "ray[default]==2.61.0"

WORKDIR /volume
ENV HF_HOME=/volume/models XDG_CACHE_HOME=/volume/cache
ENTRYPOINT []
