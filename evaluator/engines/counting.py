"""How many tokens an engine will encode, without the engine. A counter takes the jobs in the order that they run."""

from collections.abc import Sequence

from evaluator.engines.base import Ids, Request, shared_length, stem
from evaluator.engines.embedded.forks import plan_forks
from evaluator.engines.embedded.prefix_tree import build_tree
from evaluator.engines.vllm.settings import grouped


class TreeCounter:
    def __init__(self) -> None:
        self.kept: Ids = ()

    def count(self, requests: Sequence[Request]) -> int:
        reused = shared_length(self.kept, stem(requests))
        self.kept = max(request.tokens[:-1] for request in requests)
        return len(build_tree(requests)) - reused


class CacheCounter:
    def __init__(self) -> None:
        self.kept: Ids = ()

    def count(self, requests: Sequence[Request]) -> int:
        root = stem(requests)
        reused = len(self.kept) if root[: len(self.kept)] == self.kept else 0
        self.kept = root
        return len(root) - reused + plan_forks(requests, root).cost()


class BlockCounter:
    """For vLLM, whose cache is taken to be large enough to forget nothing."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.cached: set[int] = set()

    def count(self, requests: Sequence[Request]) -> int:
        total, (whole, next_tokens) = 0, grouped(requests)
        for request in (*whole, *(Request(prompt, len(prompt)) for prompt in next_tokens)):
            blocks = {hash(request.tokens[:end]) for end in range(self.size, request.start, self.size)}
            total += len(request.tokens) - self.size * len(blocks & self.cached)
            self.cached |= blocks
        return total


class PlainCounter:
    """A server encodes a request's last token too, which the embedded engine has only as a target."""

    def __init__(self, with_last: bool) -> None:
        self.left_out = 0 if with_last else 1

    def count(self, requests: Sequence[Request]) -> int:
        return sum(len(request.tokens) - self.left_out for request in set(requests))
