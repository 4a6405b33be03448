"""One row and one module for each command. Its ``run(args)`` returns an `Answer` or None."""

from typing import Any, NamedTuple

from mil_socp.cli.flags import column, flag, switch


class Command(NamedTuple):
    """A command's help, and its own `arguments`. One whose `usage` starts with DATA fits."""

    summary: str
    usage: str
    arguments: dict[str, dict[str, Any]]
    examples: str
    more: str = ""


_DATA = flag(str, "DATA", "a file or folder of bags, or tables of samples: one a view", nargs="+")
_TABLE = "to a .csv, .tsv, .xlsx or .parquet file"
_SPLIT_BY = flag(column, "COLUMN", "keep the rows that share this, such as a patient, in one fold")
_STREAM = {
    "--stream": switch("keep only the ellipsoids, for a table too large for memory (linear emil)"),
    "--directory": flag(str, "FOLDER", "keep those on disk there meanwhile"),
}
COMMANDS = {
    "fit": Command(
        "fit a model to a file, and save it",
        "DATA -o MODEL",
        {
            "files": _DATA,
            "-o --output": flag(str, "MODEL", "the model file", required=True),
            "--split-by": _SPLIT_BY,
            "--scheduler": flag(str, "ADDRESS", "a Dask cluster for searches, restarts or shards"),
            **_STREAM,
        },
        """mil-socp fit musk1.arff -o musk.model
mil-socp fit slides --labels labels.csv --positive tumour --probability -o slides.model
mil-socp fit long.csv --bag molecule --label active --model emil-cv -o tuned.model
mil-socp fit samples.csv --model ckl --groups groups.json --p 1 --q 1 -o ckl.model
mil-socp fit huge.parquet --stream --method lbfgs -o huge.model""",
    ),
    "predict": Command(
        "score a file with a saved model",
        "MODEL DATA",
        {
            "model_file": flag(str, "MODEL", "from `mil-socp fit` or mil_socp.save"),
            "files": _DATA | {"help": "with or without labels"},
            "-o --output": flag(str, "FILE", f"write {_TABLE} (default: CSV on standard output)"),
            "--instance-scores": flag(str, "FILE", f"write them and their shares, {_TABLE}"),
            **_STREAM,
        },
        """mil-socp predict musk.model new.arff
mil-socp predict musk.model new.csv -o scores.xlsx --instance-scores instances.csv""",
    ),
    "cv": Command(
        "measure a model by cross-validation",
        "DATA",
        {
            "files": _DATA,
            "--folds": flag(int, "N", "default: 10, or the size of the smallest class"),
            "--repeats": flag(int, "N", "each with new folds", default=1),
            "--split-by": _SPLIT_BY,
            "--report": flag(str, "FILE", "write a report, as one .html file"),
            "-o --output": flag(str, "FILE", f"write the out-of-fold predictions {_TABLE}"),
            "--scheduler": flag(str, "ADDRESS", "run the folds on this Dask cluster"),
        },
        """mil-socp cv musk1.arff
mil-socp cv musk1.arff --kernel rbf --lam 0.1 --repeats 5 --jobs 4
mil-socp cv slides --labels labels.csv --pooling softmax:0.5 --split-by case --report study.html
mil-socp cv rna.csv protein.csv --labels ages.csv --model mkl-regressor --C auto
mil-socp cv samples.csv --model mkl --kernel usual --kernel-scaling trace --C 100""",
    ),
    "compare": Command(
        "run several loops or solvers from one start",
        "DATA",
        {"files": _DATA},
        """mil-socp compare musk1.arff
mil-socp compare musk1.arff --method cccp --solver native,clarabel,scs
mil-socp compare samples.csv --model mkl""",
        " Here --method and --solver take lists.\n"
        "By default every loop that suits the model runs, or every solver if it has one loop.",
    ),
    "inspect": Command(
        "show or export a subproblem, or describe a model file",
        "DATA",
        {
            "files": _DATA | {"help": f"{_DATA['help']}; or a model file"},
            "--round": flag(int, "K", "0 is the start (default: the last that solved one)"),
            "--form": {"choices": ("quadratic", "epigraph"), "help": "epigraph is Eq. 22 exactly"},
            "--one-shot": switch("all of convex mkl or ckl as one program"),
            "--latex": switch("give the formulation in LaTeX"),
            "-o --output --write": flag(str, "FILE", "write it as .cbf, or Clarabel's .json"),
        },
        """mil-socp inspect musk1.arff
mil-socp inspect musk1.arff --step paper --form epigraph --round 1 -o eq22.cbf
mil-socp inspect samples.csv --model mkl --one-shot
mil-socp inspect musk.model""",
    ),
    "solvers": Command("list the solvers and loops on this machine", "", {}, "mil-socp solvers"),
    "demo": Command(
        "a short tour on bundled data, with no download",
        "",
        {"--solver": flag(str, "NAME", "set only this one beside native")},
        "mil-socp demo",
    ),
}
