"""The parts from which to make a pooling, a loss, a loop or a model. Backends are in `backends`."""

from mil_socp.builders.hinge_problem import HingeProblem
from mil_socp.builders.hinges import Hinges, svm_hinges
from mil_socp.builders.steps import Steps, register_model
from mil_socp.builders.subproblem import Subproblem, builder
from mil_socp.conic.encoding import Line
from mil_socp.loops.local_search import LocalSearch
from mil_socp.loops.loop import Loop, Trace, register_loop
from mil_socp.models.losses import Loss
from mil_socp.models.poolings import Pooling

__all__ = [
    "HingeProblem",
    "Hinges",
    "Line",
    "LocalSearch",
    "Loop",
    "Loss",
    "Pooling",
    "Steps",
    "Subproblem",
    "Trace",
    "builder",
    "register_loop",
    "register_model",
    "svm_hinges",
]
