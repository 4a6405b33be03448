"""What it means when a convex step no longer lowers the objective."""

from mil_socp.backends.protocol import Report, SolveStatus
from mil_socp.exceptions import Message
from mil_socp.loops.result import Status
from mil_socp.loops.trace import Trace

# No solver certifies a fall smaller than this, in units of the margin or of the objective.
_RESOLUTION = 1e-7


def final_status(trace: Trace, report: Report, before: float, after: float, tol: float) -> Status:
    """Tell convergence from a solver that fell short, and write the cause in `trace`."""
    negligible = 2 * tol * abs(before) + _RESOLUTION * max(abs(before), 1.0)
    certified = report.status == SolveStatus.OPTIMAL
    if before - report.bound <= negligible or (certified and after - before <= negligible):
        return Status.CONVERGED
    outcome = f"raised the objective to {after:.6g}, and was refused"
    remedy = (
        "Raise the solver's limits, tighten its tolerance, or choose another."
        if report.status.cut_short and report.status != SolveStatus.STALLED
        else "The usual cause is the data's scale: look for huge values, standardise the columns, "
        "or raise `lam`. Another `solver` may do better."
    )
    trace.message = Message(
        f"{report.solver} ended with status {report.status!r} ({report.native_status!r}) and a "
        f"relative gap of {report.gap:.1e}; its step "
        f"{outcome if after > before else 'gained almost nothing'}. {remedy}"
    )
    return Status.TIME_LIMIT if report.status == SolveStatus.TIME_LIMIT else Status.STALLED
