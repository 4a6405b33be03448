"""``mil-socp cv``."""

from argparse import Namespace

from mil_socp.cli.choice import Choice
from mil_socp.cli.console import Answer, shows_progress
from mil_socp.cli.flags import UsageError, given
from mil_socp.cli.outputs import TABLES, check_outputs
from mil_socp.cli.training import Training, on_cluster
from mil_socp.evaluation.evaluate import evaluate
from mil_socp.evaluation.measures import TITLES
from mil_socp.evaluation.study import Study
from mil_socp.io.tables.writer import write_table
from mil_socp.support.checks import import_extra
from mil_socp.support.tables import format_table

_SHOWN = ("accuracy", "balanced_accuracy", "auc", "log_loss", "r2", "rmse", "correlation")


def run(args: Namespace) -> Answer:
    """Fit the scaling and the model within each fold, and score those that were held out."""
    choice = Choice.of(args, own=("random_state", "n_jobs"))
    for name, least in (("repeats", 1), ("folds", 2)):
        if (count := getattr(args, name)) is not None and count < least:
            raise UsageError(f"--{name} must be {least} or more, not {count}.")
    check_outputs(args, output=TABLES, report=(".html", ".htm"))
    if args.report:
        import_extra("matplotlib", extra="plot", purpose="--report")
    training, seed = Training.of(args, choice), args.random_state or 0
    data, places = training.data, args.report and training.data.coordinates
    with on_cluster(args):
        study = evaluate(
            {choice.name: training.pipeline(training.estimator(random_state=seed))},
            data.bags,
            training.y,
            groups=training.groups,
            cv=args.folds,
            repeats=args.repeats,
            random_state=seed,
            pos_label=training.positive,
            baseline=bool(args.report) and not choice.series,
            ids=data.bag_ids.tolist(),
            feature_names=data.feature_names,
            coordinates=[at[:, :2] for at in places] if places and places[0].shape[1] > 1 else None,
            n_jobs=args.n_jobs,
            verbose=shows_progress(args),
        )
    if args.output:
        write_table(args.output, study.predictions.set_index("model").loc[choice.name])
    if args.report:
        study.write(args.report, data=args.data)
    folds = len(study.splits) // args.repeats
    protocol = {"folds": folds, "repeats": args.repeats, "seed": seed} | given(args, ["split_by"])
    written = given(args, ("output", "report"))
    closing = Answer(written, [written and f"Wrote {' and '.join(written.values())}."])
    heading = training.heading(", within each fold", folds=study.protocol)
    return heading + Answer(protocol) + _measures(study, choice) + closing


def _measures(study: Study, choice: Choice) -> Answer:
    by_fold, facts, rows = study.fold_scores.loc[choice.name], {}, []
    titles = {key: TITLES[key] for key in _SHOWN if key in by_fold}
    for key, title in (titles | {"fit_seconds": "seconds a fit"}).items():
        values = by_fold[key]
        spread = {"mean": values.mean(), "std": values.std(ddof=0)}
        if choice.regresses and key in titles:
            # Within a small fold, R² and the correlation say little or are undefined.
            spread["pooled"] = study.scores.estimate[choice.name, key]
        facts[key] = spread | {"by_fold": values}
        cells = [f"{value:.4g}" if key == "rmse" else f"{value:.3f}" for value in spread.values()]
        rows.append([title, *cells, ""][: 3 + choice.regresses])
    header = ["", "mean", "sd over folds"] + ["whole study"] * choice.regresses
    return Answer(facts, [format_table(header, rows)])
