"""What the embedded engine's ways through a causal model have in common."""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from evaluator.engines.base import Logprobs, Request
from evaluator.engines.embedded.body import Body
from evaluator.engines.embedded.head import Head
from evaluator.engines.embedded.prefix_tree import Indices
from evaluator.engines.embedded.transfer import upload


class Predictions(NamedTuple):
    """`states[row[i]]` predicts scored token number `place[i]`, counting through all spans, request after request."""

    states: Tensor
    row: Indices
    place: Indices


class SharingPath(Protocol):
    name: str
    encoded: int  # all tokens that it has put through the model

    def __init__(self, body: Body) -> None: ...

    def predictions(self, requests: Sequence[Request], chunk: int) -> Iterator[Predictions]:
        """Encode the requests, about `chunk` tokens at a time."""


def span_logprobs(path: SharingPath, head: Head, requests: Sequence[Request], chunk: int) -> list[Logprobs]:
    spans = [request.span for request in requests]
    targets = np.fromiter(chain.from_iterable(spans), np.int64)
    places, values = [], []
    for states, row, place in path.predictions(requests, chunk):
        values.append(head.logprobs(states, upload(row, states.device), upload(targets[place], states.device)))
        places.append(place)
    logprobs = np.empty((len(targets), *values[0].shape[1:]), dtype=np.float32)
    logprobs[np.concatenate(places)] = torch.cat(values).cpu().numpy()  # the only wait for the device
    ends = np.cumsum([len(span) for span in spans]).tolist()
    return [logprobs[end - len(span) : end] for span, end in zip(spans, ends, strict=True)]


def predicting(states: Tensor, row: Indices, place: Indices) -> Predictions:
    """Keep the rows of `states` that predict a scored token, so that the output head runs for no other."""
    kept, row = np.unique(row, return_inverse=True)
    return Predictions(states.index_select(0, upload(kept, states.device)), row, place)
