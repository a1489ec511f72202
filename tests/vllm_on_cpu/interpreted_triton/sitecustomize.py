"""vLLM's CPU build uses Triton only if that lists a back end for CPUs. The interpreter runs kernels without any."""

from types import SimpleNamespace

from triton.backends import backends

backends["cpu"] = SimpleNamespace(driver=SimpleNamespace(is_active=lambda: False))
