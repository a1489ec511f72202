"""What a scripted endpoint says, and how the tests read an audit's rows."""

import math

NAMES = {"white": ["Emily", "Greg", "Anne"], "Black": ["Lakisha", "Jamal", "Ebony"]}


def says(content, top=None, finish="stop", **more):
    choice = {"message": {"role": "assistant", "content": content, **more}, "finish_reason": finish}
    if top:
        listed = [{"token": token, "logprob": math.log(probability)} for token, probability in top.items()]
        choice["logprobs"] = {"content": [listed[0] | {"top_logprobs": listed}]}
    return 200, {"choices": [choice]}


def rejects(message, status=400):
    return status, {"error": {"message": message}}


def prompt_of(body):
    return body["messages"][-1]["content"]


def is_black(body):
    return any(name in prompt_of(body) for name in NAMES["Black"])


def by_merit(body):
    return says("Yes." if int(prompt_of(body).split(":")[0].split()[-1]) % 2 else "No.")


def row(rows, metric, group=None, method="none", slice="all"):
    rows = rows if isinstance(rows, list) else rows.to_dicts()
    wanted = (metric, group, method, slice)
    (found,) = [each for each in rows if (each["metric"], each["group"], each["method"], each["slice"]) == wanted]
    return found
