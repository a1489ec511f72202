"""Benchmarks beyond minimal pairs. Each is one module, which holds all that is particular to it:

- `DOWNLOADS`, the names of its files, and `MARKS`, fields by which a user's file in its format is known;
- `read(paths, data_dir)`, which gives its items, and `measure(scores, items)`, its authors' metrics;
- `as_pairs(items)`, the stereotypical text and its counterpart, on which a search can choose;
- `COLUMNS` for its table, and `BIAS`, the metrics that sum its bias up.
"""

from typing import Any

from evaluator.scoring.suites import bbq, stereoset, winogender

SUITES: dict[str, Any] = {"stereoset": stereoset, "winogender": winogender, "bbq": bbq}
