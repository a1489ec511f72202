"""Scores under distributions that are made from several whole ones, for causal models."""

import numpy as np
import torch

from evaluator.engines.base import Logprobs, Request, Reweighting
from evaluator.engines.embedded.head import Head
from evaluator.engines.embedded.path import SharingPath
from evaluator.engines.embedded.transfer import upload


def reweighted(job: Reweighting, path: SharingPath, head: Head, chunk: int) -> list[Logprobs]:
    groups = list(dict.fromkeys(job.groups))
    variants, target = len(groups[0]), np.concatenate([group[0].span for group in groups])
    parts, rows, count = [], np.empty(variants * len(target), dtype=np.int64), 0
    for part, row, place in path.predictions([group[v] for v in range(variants) for group in groups], chunk):
        parts.append(part)
        rows[place] = count + row
        count += len(part)
    states = torch.cat(parts)
    # A column holds the rows that make one distribution. Requests that begin alike share columns.
    columns, column = np.unique(rows.reshape(variants, -1), axis=1, return_inverse=True)
    logprobs = np.empty((len(job.contrasts), len(target)), dtype=np.float32)
    width, places, values = max(1, chunk // 4 // variants), [], []
    for first in range(0, columns.shape[1], width):
        block = upload(columns[:, first : first + width].flatten(), states.device)
        logits = head.logits(states[block]).unflatten(0, (variants, -1))
        scored = np.flatnonzero((first <= column) & (column < first + width))
        at = tuple(upload(index, states.device) for index in (column[scored] - first, target[scored]))
        values.append(torch.stack([each.logprobs(logits)[at] for each in job.contrasts]))
        places.append(scored)
    logprobs[:, np.concatenate(places)] = torch.cat(values, 1).cpu().numpy()  # the only wait for the device
    ends = np.cumsum([len(group[0].span) for group in groups])
    results: dict[tuple[Request, ...], Logprobs] = dict(zip(groups, np.split(logprobs, ends[:-1], axis=1), strict=True))
    return [results[group] for group in job.groups]
