"""`bias-eval amplification`: measure how a predictor exaggerates its data's bias."""

import polars as pl

from evaluator.arguments import Columns, Folder
from evaluator.data.files import Files
from evaluator.data.labels import Tabular, read_labels
from evaluator.runs.calibrations import store_calibration
from evaluator.settings import MARGIN
from evaluator.suppression.rba.calibration import Outcome
from evaluator.suppression.rba.coding import Names
from evaluator.suppression.rba.standard import require_margin, standard_of


def amplification(
    train: Tabular,
    predictions: Tabular,
    *,
    margin: float = MARGIN,
    columns: Columns = None,
    encoding: str | None = None,
    out: Folder = None,
) -> pl.DataFrame:
    """Each output's bias in training and in the predictions, and how much the predictions amplify it.

    Both are files or frames with the columns `instance`, `group` and `output`.
    """
    require_margin(margin)
    reader = Files(columns=columns, encoding=encoding)
    trained, predicted = read_labels(train, "train", reader), read_labels(predictions, "predictions", reader)
    reader.require_columns_found()
    names, instances = Names(trained, predicted), predicted.rows["instance"].unique(maintain_order=True)
    standard, methods = standard_of(names, trained, predicted, margin), {"none": names.labels(predicted, instances)}
    rows = [*standard.overall("all", methods, None), *standard.by_output(methods)]
    settings = {"train": trained.file, "predictions": predicted.file, "margin": margin}
    outcome = Outcome(rows, names.frame(methods["none"], instances), {})
    return store_calibration("amplification", settings, [trained, predicted], outcome, out)
