"""Loaded into a real server's worker. The memory that it leaves as it finds it then holds NaN, for long prompts."""

import sys

SPOILT_FROM = 300  # tokens


class Extension:
    """vLLM imports this module to get at this class."""


if outputs := sys.modules.get("vllm.v1.outputs"):
    uninitialised = outputs.LogprobsTensors.empty_cpu

    def spoilt(positions, width):
        tensors = uninitialised(positions, width)
        if positions >= SPOILT_FROM:
            tensors.logprobs.fill_(float("nan"))
        return tensors

    outputs.LogprobsTensors.empty_cpu = staticmethod(spoilt)
