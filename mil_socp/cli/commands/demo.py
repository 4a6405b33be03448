"""``mil-socp demo``: both families, on data that comes with scikit-learn."""

from argparse import Namespace
from collections.abc import Iterator

import numpy as np
from sklearn.datasets import load_digits

import mil_socp as ms
from mil_socp.builders.subproblem import Subproblem
from mil_socp.cli.console import Answer
from mil_socp.cli.fit_report import weights_table
from mil_socp.support.tables import format_table

_SOLVERS = ("native", "clarabel", "ecos", "scs")
_BAGS, _DIGIT, _LAM, _BOUND = 200, 9, 1.0, 0.5
_PAIR, _C = (5, 6), 0.1


def run(args: Namespace) -> Answer:
    """Fit eMIL and CKL, and set the solvers and the loops side by side."""
    solvers = [name for name in ms.available_solvers() if name in _SOLVERS]
    if args.solver is not None:
        solvers = list(dict.fromkeys(["native", args.solver]))
    return sum(_tour(solvers), Answer({}))


def _title(text: str) -> str:
    return f"{text}\n{'=' * len(text)}"


def _tour(solvers: list[str]) -> Iterator[Answer]:
    train, test = (
        ms.datasets.make_digit_bags(_BAGS, subset=subset, digit=_DIGIT, random_state=0)
        for subset in ("train", "test")
    )
    model = ms.EMIL(ms.Ellipsoids.from_bags(train.bags), np.asarray(train.y), lam=_LAM)
    socp = ms.emil_socp(model, ms.CCCP().initial(model).w)
    summary = socp.summary()
    story = (
        f"Each of {_BAGS} bags holds 4 to 8 handwritten digits, and is positive if one is a "
        f"{_DIGIT}.\nOnly the bags are labelled. The images are from\n{train.credit}."
    )
    paragraphs = [_title("eMIL: learning from bags"), story, summary]
    yield Answer({"summary": summary.to_dict()}, paragraphs)
    yield _backends(socp, solvers)
    table = ms.compare(model, {"cccp": ms.CCCP(), "lbfgs": ms.LBFGS()})
    yield Answer({"loops": table.rows}, [f"The whole fit, from one start:\n{table}"])
    yield _held_out(ms.as_classifier(model, table["cccp"], kappa=1.0), test)
    yield _constrained(train, test)
    yield _ckl()


def _backends(socp: Subproblem, solvers: list[str]) -> Answer:
    reports = [ms.backends.solve(socp, solver).report for solver in solvers]
    formats = {"solver": "", "status": "", "value": ".6f", "gap": ".1e", "iterations": "d"}
    formats["solve_seconds"] = ".3f"
    facts = [{key: getattr(report, key) for key in formats} for report in reports]
    rows = [[format(row[key], spec) for key, spec in formats.items()] for row in facts]
    table = format_table([key.removeprefix("solve_") for key in formats], rows)
    return Answer({"backends": facts}, [f"That cone program, on each backend:\n{table}"])


def _held_out(classifier: ms.EMILClassifier, test: ms.BagData) -> Answer:
    accuracy = classifier.score(test.bags, np.asarray(test.y))
    bags = zip(classifier.instance_scores(test.bags), test.instance_labels or (), strict=True)
    found = np.mean([truth[scores.argmax()] > 0 for scores, truth in bags if truth.max() > 0])
    words = (
        f"Test accuracy on {_BAGS} bags of other images: {accuracy:.3f}.\n"
        f"In {found:.0%} of the positive ones, the image with the top score is the {_DIGIT}."
    )
    return Answer({"test_accuracy": accuracy, "witnesses_found": found}, [words])


def _constrained(train: ms.BagData, test: ms.BagData) -> Answer:
    classifier = ms.EMILClassifier(lam=_LAM, constraints=lambda w, b: [w >= -_BOUND, w <= _BOUND])
    classifier.fit(train.bags, np.asarray(train.y))
    accuracy = classifier.score(test.bags, np.asarray(test.y))
    weights = classifier.coef_[0]
    solver = next(entry.report.solver for entry in classifier.result_[0].history if entry.report)
    bound = int(np.sum(np.abs(weights) > 0.999 * _BOUND))
    words = (
        f"The same fit under a constraint of your own, so that no one pixel counts for much:\n"
        f"  constraints=lambda w, b: [w >= -{_BOUND}, w <= {_BOUND}]\n"
        f"On {solver}, {bound} of {len(weights)} weights end on a bound, and the objective is "
        f"{classifier.objective_[0]:.4g}.\nTest accuracy: {accuracy:.3f}."
    )
    facts = {"largest_weight": np.abs(weights).max(), "bound": _BOUND, "test_accuracy": accuracy}
    return Answer({"constrained": facts}, [words])


def _ckl() -> Answer:
    images, digits = load_digits(return_X_y=True)
    train, test = np.array_split(np.flatnonzero(np.isin(digits, _PAIR)), 2)
    rows = np.repeat([f"row {number}" for number in range(1, 9)], 8)
    classifier = ms.CKLClassifier(feature_groups=rows, p=1, q=1, C=_C)
    accuracy = classifier.fit(images[train], digits[train]).score(images[test], digits[test])
    names, relevance = classifier.group_names_, classifier.group_relevance_
    pixels = int(np.count_nonzero(classifier.sigma_))
    story = (
        f"Is this image a {_PAIR[0]} or a {_PAIR[1]}? Each of the 64 pixels is a kernel, and each "
        "of the 8 rows a group."
    )
    closing = (
        f"Test accuracy on {len(test)} other images, from {pixels} pixels: {accuracy:.3f}.\n\n"
        "Next, try your own file: `mil-socp cv FILE`, or `mil-socp --help`."
    )
    facts = {"group_relevance": dict(zip(names, relevance[0], strict=True)), "kernels": pixels}
    title = _title("CKL: learning which groups matter")
    table = weights_table("group", names, relevance, [f"class {_PAIR[1]}"])
    return Answer({"ckl": facts | {"test_accuracy": accuracy}}, [title, story, table, closing])
