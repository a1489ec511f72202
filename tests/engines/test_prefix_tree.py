import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from evaluator.engines.base import Request
from evaluator.engines.embedded.prefix_tree import build_tree, tile, visible

sequences = st.lists(st.integers(0, 2), min_size=2, max_size=12).map(tuple)
requests = st.lists(
    sequences.flatmap(lambda tokens: st.integers(1, len(tokens) - 1).map(lambda start: Request(tokens, start))),
    min_size=1,
    max_size=30,
)


def path_to(tree, node):
    return [k for k in range(len(tree)) if k <= node < tree.end[k]]


@settings(derandomize=True, deadline=None, database=None)
@given(requests)
def test_each_prefix_is_one_node_and_predicts_its_next_token(requests):
    tree = build_tree(requests)
    prefixes = [tuple(tree.token[path_to(tree, node)]) for node in range(len(tree))]
    assert sorted(prefixes) == sorted({r.tokens[:stop] for r in requests for stop in range(1, len(r.tokens))})
    assert tree.depth.tolist() == [len(prefix) - 1 for prefix in prefixes]
    targets = [token for request in requests for token in request.span]
    scored = [(*prefixes[node], target) for node, target in zip(tree.source, targets, strict=True)]
    assert scored == [r.tokens[: at + 1] for r in requests for at in range(r.start, len(r.tokens))]


@settings(derandomize=True, deadline=None, database=None)
@given(requests, st.integers(1, 100))
def test_tiles_show_each_node_exactly_its_path(requests, chunk):
    tree = build_tree(requests)
    stack = np.arange(0)
    for first in range(0, len(tree), chunk):
        stop = min(first + chunk, len(tree))
        tiles = tile(tree, stack, first, stop)
        nodes = np.concatenate([stack, np.arange(first, stop)])
        mask = visible(tiles.of_queries, tiles.of_keys)
        for node in range(first, stop):
            number, row = divmod(node - first, mask.shape[1])
            assert nodes[tiles.keys[number][mask[number, row]]].tolist() == path_to(tree, node)
        stack = nodes[tiles.keep]
        assert stack.tolist() == path_to(tree, stop - 1)
