"""``mil-socp cv``."""

from argparse import Namespace
from dataclasses import replace
from typing import Any

from joblib import parallel_config

from mil_socp.cli.choice import Choice
from mil_socp.cli.console import Answer, shows_progress
from mil_socp.cli.flags import given, refuse
from mil_socp.cli.outputs import TABLES, check_outputs
from mil_socp.cli.training import Training, on_cluster
from mil_socp.evaluation.evaluate import evaluate
from mil_socp.evaluation.study import Study
from mil_socp.io.tables.writer import write_table
from mil_socp.support.checks import import_extra


def run(args: Namespace) -> Answer:
    """Fit the scaling and the model within each fold, and score those that were held out."""
    choice = Choice.of(args, own=("random_state", "n_jobs"))
    if not hasattr(choice.checked(), "instance_scores"):
        refuse(given(args, ["instance_scores"]), "is for models of bags that score instances")
    check_outputs(args, output=TABLES, instance_scores=TABLES, report=(".html", ".htm"))
    if args.report:
        import_extra("matplotlib", extra="plot", purpose="--report")
    training, seed = Training.of(args, choice), args.random_state or 0
    data, name = training.data, training.choice.name
    # A study maps its own data. joblib cannot keep track of its maps in workers that are forked.
    with on_cluster(args), parallel_config(max_nbytes=None):
        study = evaluate(
            {name: training.pipeline(training.estimator(random_state=seed))},
            replace(data, y=training.y, feature_names=data.columns),
            groups=training.split_by,
            cv=args.folds,
            repeats=args.repeats,
            random_state=seed,
            pos_label=training.named,
            baseline=not choice.series,
            permutations=args.permutations,
            n_jobs=None if args.scheduler else args.n_jobs or -1,
            verbose=shows_progress(args),
        )
    for path, table in ((args.output, "predictions"), (args.instance_scores, "instances")):
        if path:
            rows = getattr(study, table)
            write_table(
                path, rows[rows.model == name].drop(columns="model").dropna(axis=1, how="all")
            )
    if args.report:
        study.write(args.report, data=args.data)
    protocol = {"folds": len(study.splits) // args.repeats, "repeats": args.repeats, "seed": seed}
    protocol |= {"split_by": study.groups_column} if study.groups_column else {}
    written = given(args, ("output", "instance_scores", "report"))
    closing = Answer(written, [written and f"Wrote {' and '.join(written.values())}."])
    note = " (--split-by none turns that off)" * bool(study.groups_column and not args.split_by)
    heading = training.heading(study.positive, ", within each fold", folds=study.protocol + note)
    return heading + Answer(protocol | _measures(study, name), [study.summary]) + closing


def _measures(study: Study, name: str) -> dict[str, Any]:
    """Return the model's measures by fold, and every model's intervals, differences and p."""
    facts: dict[str, Any] = {}
    for key, values in study.fold_scores.loc[name].dropna(axis=1, how="all").items():
        facts[key] = {"mean": values.mean(), "std": values.std(ddof=0), "by_fold": values}
        if (name, key) in study.scores.index:
            facts[key]["pooled"] = study.scores.estimate[name, key]
    facts["scores"] = {model: study.scores.loc[model].to_dict("index") for model in study.models}
    others = [model for model in study.models if model != name]
    facts["differences"] = {m: study.difference(name, m).to_dict("index") for m in others}
    kept = study.kept.reset_index().drop(columns="model").to_dict("records")
    return facts | ({"kept": kept} if kept else {})
