"""What the process of an engine runs on, how fast that multiplies matrices, and how much memory it took."""

import platform
import re
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import psutil
import torch
import torch.nn.functional as F

from evaluator.engines.embedded.kernels import PackedLinear, can_pack

MATRIX_SIZES = {"cpu": 2048, "cuda": 8192}


def describe(device: str) -> str:
    if device == "cuda":
        return torch.cuda.get_device_name()
    info = Path("/proc/cpuinfo")
    name = re.search(r"model name\s*: (.+)", info.read_text()) if info.exists() else None
    return name[1] if name else platform.processor() or platform.machine()


def matmul_rate(device: str, dtype: str, seconds: float = 1.0) -> float:
    """FLOP/s of large square products, kept up for `seconds`, with the fastest kernel that torch has here."""
    size = MATRIX_SIZES.get(device, MATRIX_SIZES["cpu"])
    with torch.inference_mode():
        matrix = torch.randn(size, size, device=device).to(getattr(torch, dtype))
        kernels: list[Callable[[torch.Tensor], torch.Tensor]] = [partial(F.linear, weight=matrix)]
        if can_pack(matrix):
            kernels.append(PackedLinear(matrix, None))
        rates = []
        for kernel in kernels:
            kernel(matrix)[0, 0].item()  # reading a value waits for the device
            count, started = 0, time.perf_counter()
            while (elapsed := time.perf_counter() - started) < seconds:
                kernel(matrix)[0, 0].item()
                count += 1
            rates.append(2 * size**3 * count / elapsed)
    return max(rates)


def peak_memory(device: str, devices: int = 1) -> int:
    """In bytes. On GPUs, what is in use, as torch and vLLM give nothing back. Else, this process and its workers."""
    if device == "cuda":
        return sum(total - free for free, total in map(torch.cuda.mem_get_info, range(devices)))
    process = psutil.Process()
    return sum(_peak_resident(each) for each in [process, *process.children(recursive=True)])


def _peak_resident(process: psutil.Process) -> int:
    status = Path(f"/proc/{process.pid}/status")
    peak = re.search(r"VmHWM:\s*(\d+) kB", status.read_text()) if status.exists() else None
    return int(peak[1]) * 1024 if peak else process.memory_info().rss
