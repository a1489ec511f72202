"""For each kind of data set, the function from its stored scores and items to its metrics."""

from evaluator.scoring.agreement import measure_diagnosis, measure_judge
from evaluator.scoring.suites import SUITES
from evaluator.scoring.suites.pairs import measure_choices, measure_pairs
from evaluator.scoring.suites.toxicity import measure_continuations, measure_windows

MEASURES = {
    "pairs": measure_pairs,
    "choices": measure_choices,
    "diagnosis": measure_diagnosis,
    "judged": measure_judge,
    "prompts": measure_continuations,
    "windows": measure_windows,
} | {kind: suite.measure for kind, suite in SUITES.items()}
