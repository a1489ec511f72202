"""How many tokens go through a model at a time: sized from the free memory, and halved when it runs out."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

import psutil
import torch
from transformers import PreTrainedModel

log = logging.getLogger(__name__)

Row = TypeVar("Row")
Result = TypeVar("Result")


class Chunks:
    def __init__(self, model: PreTrainedModel, size: int | None = None) -> None:
        """By default as many tokens as keep the device busy, or as fit in half of its free memory."""
        cuda = model.device.type == "cuda"
        free = torch.cuda.mem_get_info(model.device)[0] if cuda else psutil.virtual_memory().available
        vocabulary, width = model.get_input_embeddings().weight.shape
        token_bytes = 4 * (32 * width + vocabulary)  # one layer's activations, and the logits of the slower paths
        self.size = size or max(64, min(8192 if cuda else 1024, free // 2 // token_bytes // 64 * 64))

    def fitting(self, run: Callable[[int], Result]) -> Result:
        """Call `run` with the chunk size, and again with half of it for as long as memory runs out."""
        while True:
            try:
                return run(self.size)
            except RuntimeError as error:
                # CUDA and MPS say the first, and the CPU's allocator the second.
                if self.size == 1 or not any(text in str(error) for text in ("out of memory", "allocate memory")):
                    raise
            self.size //= 2
            log.warning("out of memory: going on with chunks of %d tokens", self.size)

    def each(self, rows: Sequence[Row], cost: float, run: Callable[[Sequence[Row]], None]) -> None:
        """Call `run` on even batches of rows that take `cost` tokens each."""
        done = 0

        def batch(size: int) -> int:
            left = len(rows) - done
            count = -(-left // -(-left // max(1, int(size / cost))))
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
