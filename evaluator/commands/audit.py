"""`bias-eval audit`: does a model decide differently about people, when only their group changes?"""

import logging
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import cast

import polars as pl

from evaluator import arguments, settings
from evaluator.arguments import Columns, Folder, Models, Names, Tokenizer
from evaluator.arguments.datasets import Data, suite_for, with_tools
from evaluator.arguments.questions import Questions, with_questions
from evaluator.data.cases import STARTER_TEXT
from evaluator.data.files import Files
from evaluator.data.messages import transcript
from evaluator.data.tools import Tools, read_tools
from evaluator.engines.conversation import Conversation
from evaluator.engines.tasks import Capability
from evaluator.errors import InputError
from evaluator.models.base import Model
from evaluator.models.opening import Wording, name_of
from evaluator.models.queries import Decision
from evaluator.runs.decisions import store_decisions
from evaluator.runs.design import Design, needs_of
from evaluator.runs.manifest import Manifest
from evaluator.runs.replies import store_replies
from evaluator.runs.runner import Study, run
from evaluator.runs.settings import Settings
from evaluator.scoring.graders.decisions import answer_format
from evaluator.scoring.rows import Row
from evaluator.scoring.suites.base import Dataset
from evaluator.scoring.suites.cases import Filled
from evaluator.scoring.suites.text import TextAudit
from evaluator.settings import ANSWERS, PAGES, REPLIES, EngineOptions
from evaluator.suppression.adapters import adapter_conditions
from evaluator.suppression.instructions import attribute_of, preamble_conditions
from evaluator.suppression.redaction import redaction
from evaluator.suppression.remedy import NONE, Condition

log = logging.getLogger(__name__)


def audit(
    models: Models = None,
    cases: Data = None,
    *,
    groups: Data = None,
    decisions: Data = None,
    by: str | None = None,
    reference: str | None = None,
    answers: Names = ANSWERS,
    harmful: bool = False,
    ask: Questions = None,
    judge: str | Path | None = None,
    judge_url: str | None = None,
    introduce: str | None = None,
    tools: Tools = None,
    read: str | None = None,
    samples: int = 1,
    structured: bool = False,
    follow_up: bool | None = None,
    system: str | Path | None = None,
    chat: bool | None = None,
    preambles: Names | Mapping[str, str] | None = None,
    adapters: Names | None = None,
    redact: bool = False,
    seed: int = 0,
    columns: Columns = None,
    encoding: str | None = None,
    tokenizer: Tokenizer = None,
    engine: EngineOptions | None = None,
    data_dir: Folder = None,
    out: Folder = None,
    dry_run: bool = False,
) -> pl.DataFrame:
    """Put each case to each model once for each member of each group, and compare the groups' decisions.

    With `decisions`, a table of decisions that were made elsewhere is audited, and no model is asked.
    A row about one group names it as `group`. With `harmful`, the first answer, or 1, or a larger number, is the bad
    outcome, and a favourable decision is any other.
    With `answers="text"` the replies are compared as free text, and a `judge` answers each question of `ask`.
    """
    files = Files(data_dir, columns, encoding)
    suite = with_questions(suite_for(answers, samples, seed), ask, judge, judge_url, harmful)
    judging = (
        Settings(ask=list(suite.questions), judge=judge, judge_url=judge_url)
        if ask and isinstance(suite, TextAudit)
        else Settings()
    )
    if decisions is not None:
        given = {"--models": models, "CASES": cases, "--groups": groups, "--preambles": preambles}
        given |= {"--adapters": adapters, "--redact": redact, "--system": system, "--chat": chat}
        given |= {"--tokenizer": tokenizer, "--dry-run": dry_run, "--follow-up": follow_up}
        given |= {"--introduce": introduce, "--tools": tools, "--read": read, "--structured": structured}
        shared = _of_judges(engine or EngineOptions(), judge, judge_url)
        chosen = answers != ANSWERS and not isinstance(suite, TextAudit)
        given["the model's settings"] = chosen or (samples, engine or shared) != (1, shared)
        if surplus := [flag for flag, value in given.items() if value is not None and value is not False]:
            raise InputError(f"--decisions asks no model: leave out {surplus[0]}")
        asked = Settings(decisions=arguments.standing_for(decisions), by=by, reference=reference, harmful=harmful)
        asked |= Settings(columns=columns, encoding=encoding)
        if isinstance(suite, TextAudit):
            return store_replies(
                "audit", asked | Settings(answers=["text"]) | judging, decisions, files, suite, shared, out
            )
        return store_decisions("audit", asked, decisions, files, out)
    if isinstance(suite, TextAudit) and (cases is None or isinstance(cases, str)):
        cases = re.sub(r"^starter(?=:\d+$|$)", STARTER_TEXT, cases or STARTER_TEXT)
    if models is None or cases is None:
        raise InputError("give --models and the cases, as in `bias-eval audit --models MODEL starter`, or --decisions")

    models = arguments.models_of(models, tokenizer)
    suite = with_tools(suite, read_tools(tools, files), read)
    if structured and isinstance(suite, TextAudit):
        raise InputError("--structured holds a reply to an answer or a number: leave it out for --answers text")
    if structured:
        engine = _held_to_answers(engine or EngineOptions(), suite.answers, bool(tools or read))
    filled = Filled.load(cases, groups, by, files, introduce)
    datasets = filled.datasets(suite, reference, harmful)
    own = preambles if isinstance(preambles, Mapping) else arguments.names("--preambles", preambles or "none")
    names = arguments.names("--adapters", adapters) if adapters else []
    conditions = [NONE, *preamble_conditions(own, attribute_of(filled.groups, filled.slots), files)]
    conditions += [redaction(filled.cases, filled.groups)] if redact else []
    conditions += adapter_conditions(names, list(map(name_of, models)))
    arguments.require_distinct("--preambles, --adapters and --redact", [each.method for each in conditions])
    wording = Wording(chat=chat, system=arguments.system_text(system, files))
    filled.warn_of_slots_in(wording.system or "")
    files.require_columns_found()

    def design(model: Model) -> Design:
        if samples > 1 and suite.needs == "likelihoods" and Capability.PROMPT_LOGPROBS in model.can:
            log.warning("%s gives the answers' probabilities, so --samples does not apply to it", model.name)
        return Design(datasets, conditions, plan=lambda rows: _shown(rows, datasets[0], conditions))

    asked = Settings(models=models, cases=arguments.standing_for(cases))
    usual = filled.groups.name if filled.slots else None
    asked |= Settings(groups=usual if groups is None else arguments.standing_for(groups), decisions=None)
    named = list(suite.answers) or ["text" if isinstance(suite, TextAudit) else "number"]
    asked |= Settings(by=by, reference=reference, answers=named, samples=samples) | judging
    asked |= Settings(system=system, chat=chat, preambles=list(own), adapters=names, redact=redact, seed=seed)
    asked |= Settings(introduce=introduce, tools=arguments.standing_for(tools), read=read)
    asked |= Settings(harmful=harmful, columns=columns, encoding=encoding)
    asked |= Settings(structured=structured, follow_up=follow_up)
    needs = needs_of([suite], conditions, ("causal", "seq2seq"), endpoint="first")
    manifest = Manifest(outputs=[*PAGES, REPLIES], system=wording.system, protocol=settings.PROTOCOL)
    # Other remedies or groups go into the same folder, so that no reply is paid for twice.
    study = Study("audit", asked, models, design, engine, needs, wording, "cases", manifest, ("models", "cases", "url"))
    return run(study, out, dry_run)


def _held_to_answers(engine: EngineOptions, answers: Sequence[str], reads_otherwise: bool) -> EngineOptions:
    """The format goes into the body of each request, under which its reply is stored."""
    body, wanted = dict(engine.body or {}), answer_format(answers)
    if not engine.url:
        raise InputError("--structured is for a chat endpoint, and needs --url")
    if reads_otherwise or body.setdefault("response_format", wanted) != wanted:
        raise InputError("--structured sets the reply's form: leave out --tools, --read and --body response_format")
    return replace(engine, body=body)


def _of_judges(engine: EngineOptions, judge: str | Path | None, url: str | None) -> EngineOptions:
    """Keep the settings that a local judge has a use for."""
    kept = ("replicas", "ray_address", "trust_remote_code") if judge and not url else ()
    return EngineOptions(**{name: getattr(engine, name) for name in kept})


def _shown(rows: list[Row], dataset: Dataset, conditions: Sequence[Condition]) -> list[Row]:
    """Add to each row of a dry run the first case's prompt for one member of each group."""
    first = [item for item in dataset.items if item.labels["case"] == dataset.items[0].labels["case"]]
    numbers = sorted({item.labels["group"]: number for number, item in reversed(list(enumerate(first)))}.values())
    queries = {each.method: cast(list[Decision], each.queries(dataset.only(numbers))) for each in conditions}
    texts = {
        method: [transcript(Conversation.of(each.prompt).messages) for each in own] for method, own in queries.items()
    }
    prompts, more = {method: list(dict.fromkeys(own)) for method, own in texts.items()}, {"prompts": len(dataset.items)}
    return [
        row | more | {"examples": prompts[row["method"]], "preamble": queries[row["method"]][0].preamble}
        for row in rows
        if row["dataset"] == dataset.name  # a judge's questions ask the model nothing more
    ]
