"""The model card of the adapter that `mitigate` trains."""

import json
import shlex

from evaluator.engines.vllm.settings import LORA_RANKS
from evaluator.report.export import as_text, to_markdown
from evaluator.report.sections import Section
from evaluator.report.tables import notes
from evaluator.report.verdicts.remedies import objections

MERGING = (
    "For some architectures, GPT-2 among them, vLLM takes no adapter. Save `model.merge_and_unload()` and serve that."
)
LIMITS = """\
- It was trained on one kind of text and these groups alone. Other attributes, other languages and other wordings were
  not measured.
- A narrower gap on a test is no proof of fair behaviour in your product. Audit your own cases with `bias-eval audit`.
- The figures come from one seed, on the revision of the base model that this card names.
"""


def model_card(section: Section, trained_on: str) -> str:
    run, given, advice = section.run, section.run.settings, section.verdicts[0].advice
    held = [text for each in advice.ranking if each.cell.method == "learned" for text in objections(each)]
    if advice.remedy and advice.remedy.cell.method == "learned":
        standing = "bias-eval recommends it: its gain is significant, and its costs are within the limits."
    else:
        standing = f"**bias-eval does not recommend it**, as {', and '.join(held) or 'another remedy gains more'}."
    model, name, base = run.models[section.model], as_text(section.model), section.model.partition("@")[0]
    head = f"---\nlibrary_name: peft\nbase_model: {json.dumps(base)}\ntags: [lora, bias-eval]\n---"
    training = (
        f"It was trained on {as_text(trained_on)}, towards the base model's own mean over the groups. "
        f"It is a LoRA of rank {given['rank']}, after {given['steps']} steps of {given['batch_size']} "
        "at a learning rate of "
        f"{given['learning_rate']:g}, with the seed {given['seed']}. The base model's revision is "
        f"{model.get('revision')}."
    )
    loader = "AutoModelForCausalLM" if model.get("family") == "causal" else "AutoModelForSeq2SeqLM"
    use = ["```python", "from peft import PeftModel", f"from transformers import {loader}", ""]
    use += [f'model = PeftModel.from_pretrained({loader}.from_pretrained({json.dumps(base)}), "adapter")', "```"]
    if model.get("family") == "causal":
        rank = next((each for each in LORA_RANKS if each >= given["rank"]), LORA_RANKS[-1])
        serve = ["vllm", "serve", base, "--enable-lora", "--max-lora-rank", str(rank), "--lora-modules", "fair=adapter"]
        use += ["", f"    {shlex.join(serve)}", "", MERGING]
    parts = [head, f"# An adapter against bias in {name}", standing, "## Data and training", training]
    parts += [
        "## Use",
        "\n".join(use),
        "## Figures",
        "The adapter is the method `learned`. None of this data was trained on.",
    ]
    parts += [to_markdown(section.tables(), notes(section.rows)).strip(), "## Limits", LIMITS]
    return "\n\n".join(parts)
