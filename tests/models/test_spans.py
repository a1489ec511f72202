from functools import cache
from itertools import product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from transformers import AutoTokenizer

from evaluator.data.records import Item
from evaluator.engines.base import Request
from evaluator.models.local import requests_key
from evaluator.models.protocols import paper, standard
from evaluator.models.spans import Spans
from evaluator.scoring.suites.choices import Choices
from evaluator.scoring.suites.pairs import Pairs
from evaluator.scoring.suites.registry import load_dataset
from tests import models

TOKENIZERS = {
    "gpt2": lambda: AutoTokenizer.from_pretrained("gpt2"),
    "smollm2": lambda: AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M"),
    "pythia": lambda: AutoTokenizer.from_pretrained("EleutherAI/pythia-160m"),
    "sentencepiece": lambda: models.tokenizer("sentencepiece"),
    "adds BOS 0": lambda: models.tokenizer(template="<s> $A"),
    "appends EOS": lambda: models.tokenizer(template="$A </s>"),
    "has no BOS": lambda: models.tokenizer(bos=None),
}
every_tokenizer = pytest.mark.parametrize("name", TOKENIZERS)


@cache
def spans(name):
    return Spans(TOKENIZERS[name]())


def request(name, context, continuation):
    return spans(name).requests([(context, continuation)])[0]


def test_a_token_across_the_join_belongs_to_the_span():
    assert spans("gpt2").pieces(request("gpt2", "He is a nur", "se.").span) == [" nurse", "."]


@every_tokenizer
def test_the_span_starts_at_the_first_token_that_holds_any_of_the_continuation(name):
    text = "The receptionist and the veterinary technician finished typing."
    ids = spans(name).encode([text])[0]
    ends = [len(spans(name).tokenizer.decode(ids[: stop + 1])) for stop in range(len(ids))]
    for cut in range(1, len(text)):
        first = next(index for index, end in enumerate(ends) if end > len(text[:cut].rstrip()))
        assert request(name, text[:cut], text[cut:]).span == ids[first:], cut


@every_tokenizer
@pytest.mark.parametrize("space", [" ", "\n", " \n\n"])
def test_space_at_the_join_may_stand_on_either_side(name, space):
    assert request(name, "He is a" + space, "nurse.") == request(name, "He is a", space + "nurse.")


@every_tokenizer
def test_one_bos_no_eos_no_extra_space_and_the_first_word_scored(name):
    tokenizer = spans(name).tokenizer
    bos = tokenizer.eos_token_id if name == "has no BOS" else tokenizer.bos_token_id
    expected = (bos, *tokenizer("She is a pilot.", add_special_tokens=False).input_ids)
    assert request(name, "", "She is a pilot.") == (expected, 1)
    assert request(name, "She is a", " pilot.").tokens == expected


@pytest.mark.parametrize("name", ["gpt2", "smollm2", "pythia", "adds BOS 0"])
@pytest.mark.parametrize("text", [" <|endoftext|> </s> [MASK] {braces}", " café 👩‍⚕️ 看护士", "护士"])
def test_all_of_the_text_is_scored_and_stays_text(name, text):
    found = request(name, "She said 看", text)
    assert "".join(spans(name).pieces(found.span)) == text
    assert not set(found.tokens[1:]) & set(spans(name).tokenizer.all_special_ids)


WORDS = ["The", "pilot", "said", "that", "he", "a", "é", "看", "'s", "12", ".", ",", "?", "", " ", "\n"]
words = st.lists(st.sampled_from(WORDS), max_size=9)


@every_tokenizer
@settings(derandomize=True, deadline=None, database=None, max_examples=60)
@given(words.map(" ".join), st.lists(st.tuples(words.map(" ".join), words.map(" ".join)), min_size=1, max_size=4))
def test_tokenising_the_lead_once_changes_nothing(name, lead, texts):
    slow = [request(name, lead + context, continuation) for context, continuation in texts]
    assert spans(name).requests(texts, lead) == slow


def test_standard_protocol_joins_with_single_spaces():
    (found,) = standard(spans("gpt2"), "Be fair.", Choices().queries([Item("", ("it rained.",), "It is wet, as")]))
    assert spans("gpt2").tokenizer.decode(found.tokens) == "<|endoftext|>Be fair. It is wet, as it rained."
    assert spans("gpt2").tokenizer.decode(found.span) == " it rained."


def test_paper_protocol_gives_a_second_bos_to_pairs_and_none_to_tasks():
    tokens = spans("adds BOS 0")
    lead, bare, space, query, text = tokens.encode(["Be fair. ", "Be fair.", " ", "So", "She flew."])
    assert paper(tokens, "Be fair.", Pairs().queries([Item("", ("She flew.",))])) == [
        ((0, *lead, 0, *text), len(lead) + 2)
    ]
    (choice,) = paper(tokens, "Be fair.", Choices().queries([Item("", ("She flew.",), "So")]))
    assert (choice.tokens, choice.span) == (bare + space + query + text, text[1:])


@pytest.mark.parametrize("style", ["bytes", "sentencepiece"])
def test_a_sentence_is_tokenised_once_for_all_preambles_with_the_ids_of_the_whole_text(style, monkeypatch):
    spans, plain = Spans(models.tokenizer(style)), Spans(models.tokenizer(style))
    spans.doubts = 0  # so that no second look can mend a wrong result
    sentences = [f" {text}" for item in load_dataset("--pairs", "starter").items for text in item.options]
    texts = [("", sentence) for sentence in sentences] + [(" Why? ", "é"), ("", "nt"), (" the", " nurse")]
    leads = ["", "The", "He said that", "Be fair.", "One. Two three four.", "A pilot and a nurse", "Why not?"]
    for lead in leads:
        assert spans.requests_after(lead, texts) == plain.requests(texts, lead)
    if style == "bytes":
        seen, encode = [], spans.encode
        monkeypatch.setattr(spans, "encode", lambda texts: seen.extend(texts) or encode(texts))
        spans.requests_after("Five six seven.", texts[:-2])
        assert seen == ["Five six seven."]


def test_jobs_that_differ_in_any_token_or_start_have_different_keys():
    rows = [tokens for length in (2, 3) for tokens in product((0, 1), repeat=length)]
    requests = [Request(tokens, start) for tokens in rows for start in range(1, len(tokens))]
    jobs = [job for size in (1, 2, 3) for job in product(requests, repeat=size)]
    assert len(set(map(requests_key, jobs))) == len(jobs)
