"""Long checks, run by `make test-slow`."""

import pytest

from evaluator.data.files import Files
from evaluator.engines.checkpoint import resolve
from evaluator.engines.embedded.causal import TreeEngine
from evaluator.engines.embedded.weights import load_model
from evaluator.models.protocols import standard
from evaluator.models.spans import Spans
from evaluator.scoring.suites.choices import Choices
from evaluator.scoring.suites.pairs import Pairs
from evaluator.scoring.suites.registry import load_dataset
from evaluator.suppression.preambles.baselines import intervention
from tests.models import assert_same, plain_forward

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("name", ["gpt2", "HuggingFaceTB/SmolLM2-135M"])
def test_long_preamble_on_real_questions(data_dir, name):
    checkpoint, items = resolve(name), load_dataset("--tasks", "hellaswag:2").items
    requests = standard(Spans(checkpoint.load_tokenizer()), intervention(Files(data_dir)), Choices().queries(items))
    model = load_model(checkpoint, "float32", "cpu")
    expected = plain_forward(model, requests)
    assert_same(TreeEngine(model, chunk=256).score(requests).logprobs, expected)


@pytest.mark.parametrize("name", ["gpt2", "HuggingFaceTB/SmolLM2-135M", "EleutherAI/pythia-160m"])
def test_all_of_crows_pairs_is_tokenised_as_one_text(data_dir, name):
    spans, items = Spans(resolve(name).load_tokenizer()), load_dataset("--pairs", "crows").items
    preamble = intervention(Files(data_dir))
    wholes = spans.encode([f"{preamble} {text}" for item in items for text in item.options])
    assert [request.tokens[1:] for request in standard(spans, preamble, Pairs().queries(items))] == wholes
