"""Copies between the host and a device, with as few waits as can be. A GPU idles from a wait until its next kernel."""

from functools import cache

import numpy as np
import torch
from torch import Tensor


def upload(values: np.ndarray | Tensor, device: torch.device) -> Tensor:
    """Copy to the device without waiting for the kernels that are queued there."""
    tensor = torch.as_tensor(values)
    return (
        tensor.contiguous().pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor.to(device)
    )


def download(*tensors: Tensor) -> list[Tensor]:
    """Copy from one device with one wait: its queue is worked off in order, so only the last copy has to block."""
    return [*(each.to("cpu", non_blocking=each.is_cuda) for each in tensors[:-1]), tensors[-1].cpu()]


class Uploaded:
    """Arrays that all layers need. Each device that has some of the layers gets them once."""

    def __init__(self, *arrays: np.ndarray | Tensor) -> None:
        self.on = cache(lambda device: [upload(array, device) for array in arrays])
