"""``mil-socp inspect``."""

import warnings
from argparse import Namespace
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import mil_socp as ms
from mil_socp.builders.subproblem import Subproblem
from mil_socp.cli.choice import Choice
from mil_socp.cli.console import Answer, aligned, shows_progress
from mil_socp.cli.covariates import titles_of
from mil_socp.cli.fit_report import describe_covariates, describe_fit
from mil_socp.cli.flags import UsageError, given, refuse
from mil_socp.cli.outputs import check_outputs
from mil_socp.cli.stored import TrainingFile
from mil_socp.cli.training import Training
from mil_socp.estimators.pipelines import last_step, step_texts
from mil_socp.exceptions import ScalingWarning
from mil_socp.io.model_files.archive import is_model_file, read_model_file
from mil_socp.loops.loop import Loop

_OF_ANY_COMMAND = {"command", "files", "data", "json", "quiet"}


def run(args: Namespace) -> Answer:
    """Run the loop, build one of its subproblems again, solve it and show it."""
    if Path(args.data).suffix == ".model" or is_model_file(args.files[0]):
        return _describe_model_file(args)
    choice = Choice.of(args)
    check_outputs(args, output=(".cbf", ".json"))
    loop = _loop(args, choice)
    training = Training.of(args, choice)
    model, heading = training.problem()
    place: dict[str, object] = {"round": None}
    if args.one_shot and isinstance(model, ms.CKL):
        subproblem: Subproblem = ms.mixed_norm_svm(model)
        where = "The whole problem, in one shot."
    else:
        result = loop.run(model)
        solved = [entry.index for entry in result.history if entry.recipe is not None]
        k = max(solved, default=0) if args.round is None else args.round
        subproblem = result.subproblem(model, k)
        place = {"round": result.history[k].index, "rounds": result.rounds, "status": result.status}
        where = (
            f"Round {place['round']} of {type(loop).__name__}, which ended after {result.rounds} "
            f"({result.status}) at {result.objective:.6g}. --round chooses another."
        )
    if args.output:
        subproblem.write(args.output)
    ids = training.data.bag_ids.tolist() if subproblem.unit == training.data.unit else None
    shown = _describe(subproblem, choice.settings.get("solver", "auto"), ids, latex=args.latex)
    written = Answer(given(args, ["output"]), [args.output and f"Wrote {args.output}."])
    return heading + Answer(place, [where]) + shown + written


def _loop(args: Namespace, choice: Choice) -> Loop:
    choice.checked()._refuse_unused_settings()
    loop = choice.loop(verbose=shows_progress(args))
    if isinstance(loop, ms.LBFGS) and not args.method:
        # It is the default for some poolings, but has no steps to show.
        loop = choice.loop(verbose=shows_progress(args), method="cccp")
    if args.one_shot:
        if choice.model.unit != "sample":
            raise UsageError("--one-shot is for mkl and ckl, where they are convex.")
        unused = ("round", "form", "method", "tol", "max_iter", "time_limit")
        refuse(given(args, unused), "is not used with --one-shot, which runs no loop")
    if args.form is None:
        return loop
    if not hasattr(loop, "form"):
        raise UsageError(f"--form is not used by the loop {type(loop).__name__}.")
    return replace(loop, **given(args, ["form"]))


def _describe(subproblem: Subproblem, solver: str, ids: list[str] | None, *, latex: bool) -> Answer:
    outcome = ms.backends.solve(subproblem, solver)
    report, formulation = outcome.report, subproblem.formulation()
    with warnings.catch_warnings():
        # The range prints its own warning.
        warnings.simplefilter("ignore", ScalingWarning)
        parts: dict[str, Any] = {
            "summary": subproblem.summary(),
            "range": subproblem.coefficient_range(),
            "residuals": subproblem.residuals(outcome),
            "duals": subproblem.duals(outcome, names=ids),
        }
    solved = (
        f"Solved by {report.solver}: {report.status} after {report.iterations} iterations, at "
        f"{report.value:.9g} with a relative gap of {report.gap:.1e}."
    )
    facts = {name: part.to_dict() for name, part in parts.items()}
    facts |= {"formulation": asdict(formulation), "report": asdict(report) | {"gap": report.gap}}
    symbols = formulation.latex if latex else formulation.text
    summary, spans, residuals, duals = parts.values()
    return Answer(facts, [summary, symbols, spans, solved, residuals, duals])


def _describe_model_file(args: Namespace) -> Answer:
    refuse(given(args, vars(args).keys() - _OF_ANY_COMMAND), "is for a file of data, not a model")
    stored = read_model_file(args.data)
    estimator, trained = last_step(stored.estimator), TrainingFile.of(stored, series=False)
    classes = getattr(estimator, "classes_", None)
    facts: dict[str, Any] = {
        "format_version": stored.format_version,
        "written_by": stored.written_by,
        "steps": step_texts(stored.estimator),
        "classes": classes,
        "features": trained.width,
        "feature_names": trained.names,
        "reading": trained.reading,
    }
    facts["positive"] = None if trained.positive is None else str(trained.positive)
    names = trained.names or ["unnamed"]
    lines = {
        "file": f"{args.data}: format {stored.format_version}, by mil_socp {stored.written_by}",
        "model": ", then ".join(facts["steps"]),
        "classes": "none" if classes is None else ", ".join(map(str, classes.tolist())),
        "features": f"{trained.width} ({', '.join(names[:8])}{', …' if names[8:] else ''})",
    }
    lines |= {} if trained.positive is None else {"positive": facts["positive"]}
    covariates = titles_of(trained.reading.get("covariates") or {})
    described = Answer(facts, [aligned(lines)]) + describe_fit(estimator, trained.positive)
    return described + describe_covariates(stored.estimator, covariates)
