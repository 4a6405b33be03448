"""Describe a fitted estimator: how each run ended, and what it kept."""

from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from mil_socp.cli.console import Answer, aligned
from mil_socp.loops.comparison import Comparison
from mil_socp.support.tables import format_table

_MOST_SHOWN = 12


def describe_fit(estimator: BaseEstimator) -> Answer:
    """Report whichever of a search, runs, groups and kernel weights the estimator has."""
    facts: dict[str, Any] = {}
    paragraphs: list[Any] = []
    if hasattr(estimator, "best_params_"):
        best, score = estimator.best_params_, estimator.best_score_
        facts["search"] = {"best": best, "best_score": score, "averaged": len(estimator.models_)}
        setting = f"{best['representation']}, λ = {best['lam']:.3g}, κ = {best['kappa']:g}"
        lines = {
            "best setting": setting,
            "its score": f"{score:.3f} (the best of many flatters; `mil-socp cv` measures it)",
            "averaged": f"{len(estimator.models_)} of {len(estimator.cv_results_['params'])}",
        }
        paragraphs.append(aligned(lines))
    if not hasattr(estimator, "result_"):
        return Answer(facts, paragraphs)
    positives = estimator.classes_[-len(estimator.result_) :].tolist()
    runs = dict(zip(map(str, positives), estimator.result_, strict=True))
    facts["runs"] = [{"positive": row.pop("name"), **row} for row in Comparison(runs).rows]
    paragraphs.append(Comparison({f"class {name}": result for name, result in runs.items()}))
    for key, what, values, names in (
        ("group_relevance", "group", "group_relevance_", "group_names_"),
        ("kernel_weights", "kernel", "sigma_", "kernel_names_"),
    ):
        if len(getattr(estimator, names, ())) > 1:
            shares, listed = getattr(estimator, values), list(map(str, getattr(estimator, names)))
            facts[key] = {
                name: dict(zip(listed, row, strict=True))
                for name, row in zip(runs, shares.tolist(), strict=True)
            }
            paragraphs.append(weights_table(what, listed, shares, list(runs)))
    return Answer(facts, paragraphs)


def weights_table(what: str, names: list[str], weights: Any, classes: list[str]) -> str:
    """List the groups or kernels with a weight above zero, from the largest down."""
    kept = [at for at in np.argsort(-weights.max(axis=0), kind="stable") if weights[:, at].any()]
    shown = f"; these are the first {_MOST_SHOWN}" if len(kept) > _MOST_SHOWN else ""
    titles = [f"class {name}" for name in classes] if len(classes) > 1 else ["weight"]
    rows = [[names[at], *(f"{v:.3g}" for v in weights[:, at])] for at in kept[:_MOST_SHOWN]]
    caption = f"It kept {len(kept)} of {len(names)} {what}s{shown}."
    return f"{caption}\n{format_table([what, *titles], rows)}"
