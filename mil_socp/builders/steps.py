"""Which convex problems CCCP solves for each kind of model."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from mil_socp.builders.emil import centre_svm, emil_socp
from mil_socp.builders.instance_svms import copied_label_svm, mean_witness_svm, relabelled_svm
from mil_socp.builders.subproblem import Subproblem
from mil_socp.exceptions import InputError
from mil_socp.models.emil import EMIL
from mil_socp.models.hyperplane import Hyperplane, SmoothModel
from mil_socp.models.instance_svms import MISVM, InstanceModel


@dataclass(frozen=True, kw_only=True)
class Steps:
    """How to bound a model's objective. The model needs `objective(w, b)` and `n_features`.

    Attributes
    ----------
    first : callable
        ``first(model)`` builds the problem whose solution is the start.
    bound : callable
        ``bound(model, point, step=, form=)`` builds a convex upper bound on the objective that
        touches it at the `Hyperplane` `point`. `step` and `form` are CCCP's settings.
    """

    first: Callable[[Any], Subproblem]
    bound: Callable[..., Subproblem]


_STEPS: dict[type, Steps] = {}


def register_model(kind: type, steps: Steps) -> None:
    """Let `CCCP` run models of the class `kind`, and of its subclasses.

    Parameters
    ----------
    kind : type
    steps : Steps
    """
    _STEPS[kind] = steps


def steps_for(model: object) -> Steps:
    """Return the steps registered for the model's class."""
    for kind in type(model).__mro__:
        if kind in _STEPS:
            return _STEPS[kind]
    if isinstance(model, SmoothModel):
        raise InputError(f"{type(model).__name__} has no convex steps for CCCP. Use LBFGS.")
    raise InputError(
        f"This loop takes a model of bags, such as EMIL, not {type(model).__name__}. "
        "Kernel models go to Wrapper or Newton."
    )


def _emil_bound(model: EMIL, point: Hyperplane, **settings: str) -> Subproblem:
    return emil_socp(model, point.w, **settings)


def _instance_bound(model: InstanceModel, point: Hyperplane, *, step: str, form: str) -> Subproblem:
    return relabelled_svm(model, point.w, point.b, form=form)


register_model(InstanceModel, Steps(first=copied_label_svm, bound=_instance_bound))
register_model(MISVM, Steps(first=mean_witness_svm, bound=_instance_bound))
register_model(EMIL, Steps(first=centre_svm, bound=_emil_bound))
