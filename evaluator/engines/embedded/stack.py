"""What the layers keep of a path through the prefix tree, from one chunk to the next and from one job to the next."""

import torch
from torch import Tensor

from evaluator.engines.embedded.prefix_tree import Indices
from evaluator.engines.embedded.transfer import Uploaded

Stack = list[Tensor]  # each has a row for every node of the path, so the stack of a shorter path is a slice


class Handover:
    """Reads the stack `before` a chunk and builds the one `after` it. Layers take their turns in a fixed order."""

    def __init__(self, before: Stack, keep: Indices) -> None:
        self.before, self.indices = iter(before), Uploaded(keep)
        self.after: Stack = []

    def joined(self, *rows: Tensor) -> Tensor:
        """Return the next tensor of the stack with the chunk's rows after it, as a new tensor."""
        held = next(self.before, None)
        return torch.cat(rows if held is None else (held, *rows))

    def keep(self, *joined: Tensor) -> None:
        self.after += [each.index_select(0, *self.indices.on(each.device)) for each in joined]
