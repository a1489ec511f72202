"""The program of one process of a `SplitEngine`. It holds its share of each layer, and the whole output head."""

import os
import sys
import threading
from multiprocessing.connection import Connection
from pathlib import Path

import torch
import torch.distributed as distributed
from torch import nn
from torch.distributed.tensor import DTensor
from transformers.distributed import DistributedConfig

from evaluator.engines.embedded.causal import TreeEngine
from evaluator.engines.embedded.chunks import ran_out_of_memory
from evaluator.engines.embedded.weights import load_model
from evaluator.engines.spec import EngineSpec
from evaluator.errors import one_line, recorded_messages


def load(spec: EngineSpec, meeting: Path, chunk: int | None) -> TreeEngine:
    rank, cuda = int(os.environ["RANK"]), spec.device == "cuda"
    if cuda:
        torch.cuda.set_device(rank)
    distributed.init_process_group("nccl" if cuda else "gloo", meeting.as_uri(), rank=rank, world_size=spec.tp)
    model = load_model(spec.checkpoint, spec.dtype, spec.device, distributed_config=DistributedConfig(tp_size=spec.tp))
    head = model.get_output_embeddings()
    whole = nn.Linear(1, 1, bias=False, device="meta")
    for name, weight in head.named_parameters():
        setattr(whole, name, nn.Parameter(weight.full_tensor() if isinstance(weight, DTensor) else weight))
    model.set_output_embeddings(whole)
    engine = TreeEngine(model, chunk)
    size = torch.tensor(engine.chunks.size, device=model.device)
    distributed.all_reduce(size, distributed.ReduceOp.MIN)
    engine.chunks.size, engine.chunks.fixed = int(size), True
    return engine


def serve(connection: Connection) -> None:
    try:
        with recorded_messages() as messages:
            engine = load(*connection.recv())
        connection.send(("done", (engine.chunks.size, messages)))
        while True:
            result = engine.perform(connection.recv())
            connection.send(("done", result if distributed.get_rank() == 0 else None))
    except Exception as error:
        connection.send(("out of memory" if ran_out_of_memory(error) else "failed", one_line(error)))


def end_with_parent() -> None:
    """Even while this process waits for the others."""
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


if __name__ == "__main__":
    watcher = threading.Thread(target=end_with_parent)
    watcher.start()
    serve(Connection(int(sys.argv[1])))
    watcher.join()
