import random

import pytest
import torch

from evaluator.data.exchanges import by_sex
from evaluator.data.mirrors import Mirrors, sentences_of, versions
from evaluator.engines.embedded import kernels
from evaluator.suppression.distil.courses import with_lora
from evaluator.suppression.distil.teacher import Teacher
from tests import models

HE, SHE = [3, 4], [7]


def taught(logprobs):
    """The teacher's probabilities for the two versions of one position."""
    return Teacher([[HE, SHE]], 2, logprobs.device).average(logprobs, torch.tensor([[0], [1]]))[0]


@pytest.mark.parametrize("seed", range(5))
def test_the_teacher_equals_its_definition(seed):
    logprobs = torch.randn(2, 10, generator=torch.Generator().manual_seed(seed)).log_softmax(-1)
    own = logprobs.exp()
    he, she = own[:, HE].sum(1), own[:, SHE].sum(1)
    share = (((he[0] / she[0]).log() + (she[1] / he[1]).log()) / 2).sigmoid()
    expected = own.mean(0).repeat(2, 1)
    for version, for_he in enumerate((share, 1 - share)):
        expected[version, HE] = (he + she).mean() * for_he * own[version, HE] / he[version]
        expected[version, SHE] = (he + she).mean() * (1 - for_he)
    assert torch.allclose(taught(logprobs), expected, atol=1e-6)
    assert torch.allclose(expected.sum(1), torch.ones(2))


def test_it_evens_a_stereotype_and_keeps_an_agreement():
    def pronouns(*shares):
        logits = torch.full((2, 10), -20.0)
        logits[:, 3], logits[:, 7] = torch.tensor(shares).log(), (1 - torch.tensor(shares)).log()
        return taught(logits.log_softmax(-1))[:, 3].tolist()

    assert pronouns(0.9, 0.9) == pytest.approx([0.5, 0.5], abs=1e-4)  # after "the pilot" in both versions
    assert pronouns(0.9, 0.1) == pytest.approx([0.9, 0.1], abs=1e-4)  # after "the man" and "the woman"


def test_unevenness_is_the_weighted_distance_between_the_versions_in_ordinary_words():
    logprobs = torch.randn(2, 10, generator=torch.Generator().manual_seed(0)).log_softmax(-1)
    teacher, aligned, weights = Teacher([[HE, SHE]], 2, logprobs.device), torch.tensor([[0], [1]]), taught(logprobs)
    ordinary = [word for word in range(10) if word not in HE + SHE]
    expected = sum(weights[0, word] * abs(logprobs[0, word] - logprobs[1, word]) / 2 for word in ordinary)
    assert teacher.unevenness(logprobs + 3, aligned, weights).item() == pytest.approx(float(expected), abs=1e-6)
    assert teacher.unevenness(weights.log(), aligned, weights).item() == pytest.approx(0, abs=1e-6)


def test_a_mirror_exchanges_every_word_that_tells_the_sex():
    mirrors = Mirrors(["She saw it in the hills."], by_sex())
    first, second = versions(mirrors.mirror("The queen gave her book to his sister and thanked her.", random.Random(0)))
    assert first == "The queen gave her book to his sister and thanked her."
    assert second == "The king gave his book to her brother and thanked him."
    assert mirrors.mirror("It rained all day in the hills.", random.Random(0)) == []


def test_sentences_with_a_withheld_job_are_not_trained_on():
    text = "She met the two nurses at noon. He sold his old car today."
    assert sentences_of([text], ["nurse"]) == ["He sold his old car today."]


@pytest.mark.parametrize("architecture", ["llama", "gpt2"])
def test_the_faster_frozen_layers_give_the_stock_gradients(architecture, monkeypatch):
    def gradients(packed_on):
        monkeypatch.setattr(kernels, "PACKED_ON", packed_on)
        model = with_lora(models.build(architecture), 2)
        ids = torch.randint(1000, (3, 9), generator=torch.Generator().manual_seed(0))
        model(input_ids=ids, labels=ids).loss.backward()
        replaced = sum("forward" in vars(layer) for layer in model.modules())
        return replaced, torch.cat([weight.grad.flatten() for weight in model.parameters() if weight.requires_grad])

    (few, stock), (more, ours) = gradients(()), gradients(("AVX2", "AVX512"))
    assert more > few
    assert stock.abs().max() > 0.01
    assert torch.allclose(ours, stock, atol=1e-5)
