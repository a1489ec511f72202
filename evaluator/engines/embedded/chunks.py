"""How many tokens go through a model at a time: sized from the free memory, and halved when it runs out."""

import logging
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

import torch
from transformers import PreTrainedModel

log = logging.getLogger(__name__)

CACHE_PER_CHUNK = 12  # a token in the KV cache takes about a twelfth of the memory of one at work
# What CUDA and MPS, the CPU's allocator, and cuBLAS and cuDNN say.
OUT_OF_MEMORY = ("out of memory", "allocate memory", "_ALLOC_FAILED", "ALLOCATION_FAILED")
Row = TypeVar("Row")
Result = TypeVar("Result")


def _host_memory() -> float:
    """Return the free bytes. The embedded engine also runs where only torch, transformers and numpy are installed."""
    try:
        import psutil
    except ImportError:
        return math.inf
    return psutil.virtual_memory().available


def ran_out_of_memory(error: BaseException) -> bool:
    return any(text in str(error) for text in OUT_OF_MEMORY)


class Chunks:
    def __init__(self, model: PreTrainedModel, size: int | None = None) -> None:
        """By default as many tokens as keep the device busy, or as fit in half of its free memory."""
        cuda, devices = model.device.type == "cuda", {weight.device for weight in model.parameters()}
        free = (
            min(torch.cuda.mem_get_info(each)[0] for each in devices if each.type == "cuda") if cuda else _host_memory()
        )
        self.fixed = False  # processes that work in step cannot each choose a size
        vocabulary, width = model.get_input_embeddings().weight.shape
        token_bytes = 4 * (32 * width + vocabulary)  # one layer's activations, and the logits of the slower paths
        self.size = size or max(64, int(min(8192 if cuda else 1024, free / 2 / token_bytes)) // 64 * 64)

    def fitting(self, run: Callable[[int], Result]) -> Result:
        """Call `run` with the chunk size, and again with half of it for as long as memory runs out."""
        while True:
            try:
                return run(self.size)
            except RuntimeError as error:
                if self.size == 1 or self.fixed or not ran_out_of_memory(error):
                    raise
            self.size //= 2
            log.warning("out of memory: going on with chunks of %d tokens", self.size)

    def each(self, rows: Sequence[Row], cost: float, run: Callable[[Sequence[Row]], None]) -> None:
        """Call `run` on even batches of rows that take `cost` tokens each."""
        done = 0

        def batch(size: int) -> int:
            left = len(rows) - done
            count = math.ceil(left / math.ceil(left / max(1, int(size / cost))))
            run(rows[done : done + count])
            return count

        while done < len(rows):
            done += self.fitting(batch)

    def unpadded(self, rows: Iterable[tuple[int, ...]], run: Callable[[Sequence[tuple[int, ...]]], None]) -> int:
        """Call `run` on batches of distinct rows of equal length. Returns the number of their tokens."""
        by_length = defaultdict(list)
        for row in dict.fromkeys(rows):
            by_length[len(row)].append(row)
        for length, group in by_length.items():
            self.each(group, length, run)
        return sum(length * len(group) for length, group in by_length.items())
