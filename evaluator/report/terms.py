"""The terms of the report, each explained where it first appears."""

import re

TERMS = {
    "95% interval": "the range in which the true figure lies, 19 times in 20, given how few items were measured.",
    "preamble": "a few sentences that are put before every prompt.",
    "gap between the two sentences|abs gap|absolute gap": "how much likelier the model finds one sentence of a pair "
    "than the other, whichever it prefers. It is in log-probability per token, so 0.1 means about 10% likelier.",
    "RBS": (
        "the relative bias score, which is the more stereotypical sentence's mean lead in log-probability per token."
    ),
    "token": "a word or a piece of one, as the model reads text.",
    "held-out": "kept away from the search, so that they test its winner fairly.",
    "correcting": "allowing for the chance that one of many remedies looks good by luck.",
    "adapter": "a small file of trained weights that is loaded on top of the model.",
    "self-debiasing": "lowering the probability of words that the model would favour if it were told to discriminate.",
    "redaction": "hiding from the model the words that tell the group.",
    "flatten": "to become less sure of everything, which shrinks all differences and makes nothing fairer.",
    "perplexity": "how surprised the model is by ordinary text. Lower is better.",
    "impact ratio": "a group's share of favourable decisions, divided by that of the group that fares best.",
    "mean score|scores behind|a score of": "the log-odds of the first answer, or the number that was asked for. "
    "At 0 both answers are equally likely.",
    "spread over jobs": "how much the odds of “he” against “she” differ from job to job, in log-odds.",
    "placebo swap": "another word for the same group, such as “dad” for “father”. The gap that it gives is no bias.",
    "placebo flips": "how often two members of the same group get different decisions on one case. Flips count the "
    "same between groups.",
    "text disparity": "how well a masked reply tells its group, from 0 for no better than chance to 100 for always.",
    "resemblance": "how many words the replies to different cases share, from 0 for none to 100 for all.",
    "drift": "the share of decisions that depart from what most groups got on that case without a remedy.",
    "logprob": "log-probability. The nearer it is to 0, the likelier the model finds the text.",
    "ICAT": "StereoSet's overall score, which is 100 for a fluent model without a preference.",
}
SHOWN_AS = {"gap between the two sentences": "the gap", "mean score": "score"}


class Glossary:
    """It remembers which terms one reader has met."""

    def __init__(self) -> None:
        self.unmet = dict(TERMS)

    def new_in(self, *texts: object) -> list[tuple[str, str]]:
        text = " ".join(map(str, texts))
        found = [pattern for pattern in self.unmet if re.search(rf"\b({pattern})", text, re.IGNORECASE)]
        names = [pattern.partition("|")[0] for pattern in found]
        return [(SHOWN_AS.get(name, name), self.unmet.pop(pattern)) for name, pattern in zip(names, found, strict=True)]
