"""How many floating-point operations a prefix tree needs. Attention that is masked out does not count."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from evaluator.engines.base import Request
from evaluator.engines.checkpoint import Checkpoint
from evaluator.engines.embedded.prefix_tree import build_tree
from evaluator.engines.embedded.weights import empty_model


@dataclass(frozen=True)
class Costs:
    body: float  # for each node
    attention: float  # for each node and each key that it sees
    head: float  # for each node that predicts a scored token

    @classmethod
    def of(cls, checkpoint: Checkpoint) -> "Costs":
        model = empty_model(checkpoint)
        config = model.config.get_text_config()
        body = 0.0
        for module in model.base_model.modules():
            for weight in () if isinstance(module, torch.nn.Embedding) else module.parameters(recurse=False):
                if weight.ndim == 2:
                    body += weight.numel()
                elif weight.ndim == 3:  # experts, of which a token uses a few
                    body += weight[0].numel() * getattr(config, "num_experts_per_tok", len(weight))
        heads = getattr(config, "num_attention_heads", 0)
        width = heads * config.head_dim if getattr(config, "head_dim", None) else config.hidden_size * bool(heads)
        return cls(2 * body, 4 * width * config.num_hidden_layers, 2 * model.get_output_embeddings().weight.numel())

    def per_token(self, requests: Sequence[Request]) -> float:
        """The mean over the nodes of the requests' tree."""
        tree = build_tree(requests)
        predicting = len(np.unique(tree.source)) / len(tree)
        return self.body + self.attention * float(tree.depth.mean() + 1) + self.head * predicting
