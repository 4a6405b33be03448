"""Describe a fitted estimator: how each run ended, and what it kept."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator

from mil_socp.cli.console import Answer, aligned
from mil_socp.estimators.pipelines import last_step, steps_of
from mil_socp.evaluation.fold import relevance_of
from mil_socp.loops.comparison import Comparison
from mil_socp.support.tables import format_table

_MOST_SHOWN = 12


def describe_fit(estimator: BaseEstimator, positive: Any = None) -> Answer:
    """Report whichever of a search, runs, groups and kernel weights the estimator has."""
    found = _search(estimator) if hasattr(estimator, "best_params_") else Answer({})
    if not hasattr(estimator, "result_"):
        return found
    is_classifier = hasattr(estimator, "classes_")
    names = list(map(str, estimator._problem_names() if positive is None else [positive]))
    names = names if is_classifier or names[1:] else ["target"]
    titles = [f"class {name}" for name in names] if is_classifier else names
    table = Comparison(dict(zip(titles, estimator.result_, strict=True)))
    runs = pd.DataFrame(table.rows, names, dtype=object).drop(columns="name")
    found += Answer({"runs": runs.reset_index(names="positive").to_dict("records")}, [table])

    def by_name(values: pd.DataFrame) -> dict[str, Any]:
        return dict(zip(names, values.rename(columns=str).to_dict("records"), strict=True))

    for what, shares in relevance_of(estimator).items():
        listed = weights_table(what, list(shares), shares.to_numpy(), titles)
        found += Answer({f"{what}_relevance": by_name(shares)}, [listed])
    if "kernel_relevance" in found.facts:
        found += Answer({"kernel_weights": by_name(estimator.kernel_weights())})
    return found


def describe_covariates(model: BaseEstimator, names: list[str]) -> Answer:
    """Report the covariates' coefficients in their own units, whatever the scaler did to them."""
    if not names:
        return Answer({})
    first, table = steps_of(model)[:-1], last_step(model).covariate_weights().T.set_axis(names)
    for step in first:
        scales = getattr(getattr(step, "transformer_", step), "scale_", np.ones(len(names)))
        table = table.div(scales[-len(names) :], axis=0)
    titles = list(map(str, table)) if table.shape[1] > 1 else ["coefficient, for each unit"]
    rows = [[name, *(f"{value:.4g}" for value in own)] for name, own in table.iterrows()]
    facts = table.squeeze(axis=1).T.to_dict()
    return Answer({"covariates": facts}, [format_table(["covariate", *titles], rows)])


def _search(estimator: BaseEstimator) -> Answer:
    best, score = estimator.best_params_, estimator.best_score_
    facts = {"best": best, "best_score": score}
    values = {key: f"{v:.3g}" if isinstance(v, float) else v for key, v in best.items()}
    # The settings that are averaged may differ in their direction. The heading gives the model's.
    values.pop("pos_label", None)
    lines = {
        "best setting": ", ".join(f"{key} = {value}" for key, value in values.items()),
        "its score": f"{np.mean(score):.3f} (biased upwards; `mil-socp cv` measures it)",
    }
    if hasattr(estimator, "models_"):
        facts["averaged"] = len(estimator.models_)
        lines["averaged"] = f"{len(estimator.models_)} of {len(estimator.cv_results_['params'])}"
    return Answer({"search": facts}, [aligned(lines)])


def weights_table(what: str, names: list[str], weights: Any, problems: list[str]) -> str:
    """List the groups or kernels with a weight above zero, from the largest down."""
    kept = [at for at in np.argsort(-weights.max(axis=0), kind="stable") if weights[:, at].any()]
    shown = f"; these are the first {_MOST_SHOWN}" if len(kept) > _MOST_SHOWN else ""
    titles = problems if len(problems) > 1 else ["relevance"]
    rows = [[names[at], *(f"{v:.3g}" for v in weights[:, at])] for at in kept[:_MOST_SHOWN]]
    caption = f"It kept {len(kept)} of {len(names)} {what}s{shown}."
    return f"{caption}\n{format_table([what, *titles], rows)}"
