"""`report --mlflow`: the figures as MLflow's metrics, wherever MLflow's own settings lead."""

import logging
import os
import time
from collections import defaultdict
from collections.abc import Sequence
from importlib.util import find_spec

from evaluator.errors import InputError, RunError, one_line
from evaluator.integrations.exports import figures, keyed, plain, public_name
from evaluator.report.sections import Section

log = logging.getLogger(__name__)

JOINED_RUN = "MLFLOW_RUN_ID"


def require_mlflow(sections: Sequence[Section]) -> None:
    if not find_spec("mlflow"):
        raise InputError("--mlflow needs MLflow: install bias-eval with its extra `mlflow`")
    if os.environ.get(JOINED_RUN) and len(_by_training(sections)) > 1:
        raise InputError(f"{JOINED_RUN} names one run, which can take only one model or the checkpoints of one")


def log_results(sections: Sequence[Section], page: str) -> None:
    """Make an MLflow run for each model. The checkpoints of one training share a run, as its steps."""
    import mlflow
    from mlflow.entities import Metric

    now = int(1000 * time.time())
    for (_, name), own in _by_training(sections).items():
        metrics = [
            Metric(key + suffix, row[field], now, row.get("step") or 0)
            for section in own
            for key, row in keyed(figures(section))
            for field, suffix in (("value", ""), ("low", "/low"), ("high", "/high"))
            if row[field] is not None
        ]
        last = max(own, key=lambda each: each.run.models[each.model].get("step", 0))
        tags = {f"bias/{plain(each.subject.name)}/verdict": each.summary for each in last.verdicts}
        tags |= {"bias/model": public_name(last.model), "bias/version": str(last.run.manifest.get("bias_eval"))}
        run_name = None if os.environ.get(JOINED_RUN) else public_name(name)  # a run that is joined keeps its name
        try:
            with mlflow.start_run(run_name=run_name, nested=bool(mlflow.active_run())) as run:
                mlflow.MlflowClient().log_batch(run.info.run_id, metrics)
                mlflow.set_tags(tags)
                mlflow.log_text(page, "bias/report.html")
        except Exception as error:  # each kind of store fails in its own way
            raise RunError(f"MLflow did not take the results: {one_line(error)}") from error
        log.info("logged %s to MLflow's run %s", name, run.info.run_id)


def _by_training(sections: Sequence[Section]) -> dict[tuple[str, str], list[Section]]:
    found = defaultdict(list)
    for each in sections:
        found[each.run.name, str(each.run.models[each.model].get("series", each.model))].append(each)
    return found
