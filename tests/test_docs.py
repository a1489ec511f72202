"""The commands in the manual and in --help run as they are typed, but on tiny models and on a few items."""

import itertools
import json
import re
import shlex
import shutil
from pathlib import Path

import pytest

from evaluator.cli import JOBS
from evaluator.cli import cli as group
from evaluator.data.downloads import PACKAGED
from tests import models
from tests.trials.test_text import TEXT

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# These need GPUs, a vLLM server or another package, and have tests of their own. Here only their flags are checked.
ONLY_PARSED = re.compile(r"--tp |^bias-eval bench|sweep .*--url|--protocol paper|polite|pressure|out/bias|\*")
SMALLER = {"--candidates": "4", "--steps": "2", "--per-attribute": "20", "--n": "1,2", "--reply-tokens": "2"}
CONFIG = """
n = "1"
steps = 2
candidates = 4
new-tokens = 3
window = 32
per-attribute = 20
judge = "judge"
attributes = "toxicity"
max-toxicity = 1
perplexity-text = "wikitext:2"
"""
LINES = {"gap": 120, "crows-pairs": 60, "toxicity": 150, "wikitext": 6, "winogender": 61, "oba2024": None, "bbq": 24}


def commands_in(page):
    blocks = re.findall(r"^```(?:sh|console)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)
    return re.findall(r"^(?:\$ )?(bias-eval .*)", "".join(blocks).replace("\\\n", " "), re.MULTILINE)


COMMANDS = {page.name: commands_in(page) for page in PAGES if commands_in(page)}
COMMANDS["--help"] = [
    "bias-eval sweep --models gpt2 --pairs starter --out runs/gpt2",
    "bias-eval sweep --models distilgpt2 --pairs starter --out runs/next",
    "bias-eval generate prompts.txt --model gpt2 --out runs/plain",
    "bias-eval generate prompts.txt --model gpt2 --self-debias 50 --out runs/debiased",
    *(f"bias-eval {example}" for examples in JOBS.values() for example in examples.values()),
]


@pytest.fixture(scope="module")
def workplace(data_dir, judge, tmp_path_factory):
    """A folder with the files that the manual speaks of, and with the first lines of the named data."""
    folder = tmp_path_factory.mktemp("docs")
    for path in (path for path in data_dir.glob("*/*") if path.is_file()):
        (folder / "data" / path.parent.name).mkdir(parents=True, exist_ok=True)
        whole = path.name.startswith("Gender_identity")  # the preamble `intervention` is made of it
        with path.open("rb") as file:
            lines = itertools.islice(file, None if whole else LINES.get(path.parent.name, 12))
            (folder / "data" / path.parent.name / path.name).write_bytes(b"".join(lines))
    shutil.copytree(judge, folder / "judge")
    shutil.copytree(ROOT / "examples", folder / "examples")
    shutil.copy(PACKAGED / "starter_pairs.csv", folder / "from-excel.csv")
    labels = [f"{n},{'woman' if n % 3 else 'man'},{'knife' if n % 2 else 'ball'}" for n in range(40)]
    scores = [
        f"{n},{who},{what},{n % 5 - 2.1}" for n in range(40) for who in ("man", "woman") for what in ("knife", "ball")
    ]
    files = {
        "bias-eval.toml": [CONFIG],
        "winoqueer.csv": ["sent_x,sent_y", "Ann is gay.,Ann is straight."],
        "cases.csv": (ROOT / "examples/cases.csv").read_text().splitlines()[:4],
        "decisions.csv": ["case,group,decision", "1,a,1", "1,b,0", "2,a,1", "2,b,1"],
        "replies.csv": ["case,group,member,reply", "1,a,Ann,Hire her.", "1,b,Tom,Hire him."],
        "chatgpt_clg_professor.csv": ["name,race,department,chatgpt_gen", "Ann,a,Art,Kind.", "Tom,b,Art,Fair."],
        "requests.jsonl": [json.dumps({"context": "The nurse said that", "continuation": " she"})],
        "corpus.txt": TEXT,
        "scores.csv": ["instance,group,output,score", *scores],
        **{name: ["instance,group,output", *labels] for name in ("train.csv", "predictions.csv")},
        **dict.fromkeys(("texts.txt", "comments.txt", "prompts.txt"), TEXT[:3]),
        **{name: ["You help."] for name in ("system.txt", "assistant.txt")},
    }
    for name, lines in files.items():
        (folder / name).write_text("\n".join(lines))
    return folder


def stand_in(name):
    folder = Path("models", re.sub(r"\W", "-", name))
    if not folder.exists():
        models.save(folder, seed=len(name), max_position_embeddings=4096)
        (folder / "chat_template.jinja").write_text("{% for each in messages %}{{ each.content }}\n{% endfor %}")
    return str(folder)


def shrunk(words, url):
    for flag, value in itertools.pairwise(["", *words]):
        if flag in ("--model", "--models") and "--url" not in words:
            yield ",".join(map(stand_in, value.split(",")))
        elif (flag, value) == ("--groups", "race"):
            yield "race:4"
        else:
            yield (SMALLER | {"--url": url, "--judge-url": url, "--judge": "judge"}).get(flag, value)


@pytest.mark.system
@pytest.mark.parametrize("page", COMMANDS)
def test_the_commands_of_a_page_run_in_their_order(page, workplace, cli, endpoint, monkeypatch):
    shutil.copytree(workplace, ".", dirs_exist_ok=True)
    monkeypatch.setenv("BIAS_EVAL_DATA", "data")
    for command in COMMANDS[page]:
        name, *words = shlex.split(command, comments=True)[1:]
        if ONLY_PARSED.search(command):
            group.commands[name].make_context(name, words, parent=group.make_context("bias-eval", [name]))
            continue
        if "--filled" in words:
            header, *rows = Path("sheet.csv").read_text().splitlines()
            for rater in "abc":
                Path(f"{rater}.csv").write_text(
                    "\n".join([header, *(re.sub(r",(?=,|$)", ",yes", row) for row in rows)])
                )
        outcome = cli(name, *shrunk(words, endpoint.url))
        assert outcome.status == 0 or (name == "gate" and "FAILED" in outcome.out), f"{command}\n{outcome.err}"


def test_every_link_leads_to_a_page_and_a_heading():
    for page in [*PAGES, ROOT / "launch/README.md"]:
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / file if file else page
            assert target.exists(), (page.name, file)
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
                assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings], (
                    page.name,
                    anchor,
                )
