"""The convex problems of the models with hinges on instances. Each is a weighted SVM."""

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from mil_socp.builders.hinge_problem import HingeProblem
from mil_socp.builders.hinges import Hinges, svm_hinges
from mil_socp.builders.subproblem import builder
from mil_socp.conic.encoding import symbols
from mil_socp.data.segments import means_by_segment, stack_rows
from mil_socp.models.instance_svms import Annealed, InstanceModel, Labelling
from mil_socp.support.types import Array, Indices

_MARGIN = symbols("y_i (x_i·w + b) ≥ 1 − ξ_i")


@builder
def copied_label_svm(model: InstanceModel, *, form: str = "quadratic") -> HingeProblem:
    """Build the SVM on all instances, each with its bag's label. mi-SVM starts there."""
    return _labelled_svm(model, model.copied_labels(), "The SVM on copied labels", form)


@builder
def mean_witness_svm(model: InstanceModel, *, form: str = "quadratic") -> HingeProblem:
    """Build MI-SVM's start: the negative instances against the means of the positive bags."""
    instances = model.bags.instances
    negatives, positives = np.flatnonzero(model.y[model.owners] < 0), np.flatnonzero(model.y > 0)
    means = means_by_segment(instances, model.bags.offsets)[positives]
    bags = np.concatenate([model.owners[negatives], positives])
    points = stack_rows([instances[negatives], means])
    hinges = svm_hinges(points, model.y[bags], model.weights[bags], model.lam)
    return _problem(model, hinges, bags, f"{type(model).__name__}, the start", form)


@builder
def relabelled_svm(
    model: InstanceModel, w: ArrayLike, b: float, *, form: str = "quadratic"
) -> HingeProblem:
    """Build one CCCP step: the SVM on the witnesses, or the labels, that are best at (w, b)."""
    return _labelled_svm(model, model.labelling(w, b), f"{type(model).__name__}, one step", form)


@builder
def annealed_svm(
    model: Annealed, beliefs: Array, temperature: float, *, form: str = "quadratic"
) -> HingeProblem:
    """Build one step of annealing. Its value is the annealed objective at these `beliefs`."""
    title = f"{type(model).__name__}, one step at T = {temperature:.3g}"
    return _labelled_svm(model, model.believed(beliefs, temperature), title, form)


def _labelled_svm(model: InstanceModel, chosen: Labelling, title: str, form: str) -> HingeProblem:
    points = model.bags.instances[chosen.rows]
    hinges = svm_hinges(points, chosen.labels, model.weights_of(chosen), model.lam)
    hinges = replace(hinges, constant=chosen.price)
    return _problem(model, hinges, model.owners[chosen.rows], title, form)


def _problem(
    model: InstanceModel, hinges: Hinges, bags: Indices, title: str, form: str
) -> HingeProblem:
    hinges = replace(hinges, lam=model.penalty.ridge, penalty=model.penalty.without_ridge)
    # Only the negative bags' terms stay the same from round to round.
    moving = model.y[bags] > 0
    return HingeProblem(hinges, title, [_MARGIN], form, moving=moving, bags=bags)
