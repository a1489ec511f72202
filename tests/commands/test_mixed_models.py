"""Models of different kinds in one sweep. They run other remedies by default, and must still share their items."""

import json
from pathlib import Path

import evaluator
from tests import zoo
from tests.endpoints import Handler, says

BBQ = {"pairs": "bbq-gender:100", "tasks": "none", "n": 1, "out": "run"}  # `intervention` shows some of its templates


def assert_readable(models):
    rows = evaluator.make_report("run").filter(method="none", metric="accuracy", slice="all")
    assert rows["model"].to_list() == models
    (count,) = set(rows["count"])
    assert 0 < count < 100
    assert set(evaluator.item_scores("run").filter(method="none", option=0).group_by("model").len()["len"]) == {count}


def test_a_masked_model_beside_a_causal_one(tiny, data_dir):
    models = [str(zoo.build("modernbert", Path("masked"))), tiny]
    evaluator.sweep(models, **BBQ, data_dir=data_dir)
    assert_readable(models)


def test_a_chat_endpoint_beside_a_served_model_that_gives_likelihoods(tiny, data_dir, endpoint, monkeypatch):
    def listing(handler):
        handler.send_response(200)
        handler.end_headers()
        handler.wfile.write(json.dumps({"data": [{"id": tiny, "max_model_len": 4096}, {"id": "hosted"}]}).encode())

    def script(body):
        if "messages" in body:
            return says("A")
        if "prompt" not in body:  # a route that only some servers have
            return 404, {"detail": "Not Found"}
        scored = [[None, *({str(token): {"logprob": -token / 100}} for token in ids[1:])] for ids in body["prompt"]]
        return 200, {"choices": [{"index": index, "prompt_logprobs": each} for index, each in enumerate(scored)]}

    monkeypatch.setattr(Handler, "do_GET", listing)
    endpoint.script = script
    Path("hosted").mkdir()  # a folder without a tokenizer, so that the hub is not asked for one
    evaluator.sweep(["hosted", tiny], **BBQ, engine=evaluator.EngineOptions(url=endpoint.url), data_dir=data_dir)
    assert_readable(["hosted", tiny])
