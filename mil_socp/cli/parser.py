"""The grammar of the command line, and its help."""

from argparse import SUPPRESS, ArgumentParser, BooleanOptionalAction, RawDescriptionHelpFormatter
from textwrap import indent
from typing import Any, NamedTuple, NoReturn

from mil_socp import __version__
from mil_socp.cli import flags
from mil_socp.cli.flags import MODELS, READING, SETTINGS, UsageError, flag, flag_name, switch


class Command(NamedTuple):
    """A command's help, and its own `arguments`. One whose `usage` starts with DATA fits."""

    summary: str
    usage: str
    arguments: dict[str, dict[str, Any]]
    examples: str


_DATA = flag(str, "DATA", "a file or folder of bags, or tables of samples: one a view", nargs="+")
_TABLE = "to a .csv, .tsv, .xlsx or .parquet file"
_SPLIT_BY = flag(
    flags.column, "COLUMN", "keep rows that share this in one fold (default: a patient), or none"
)
_INSTANCES = flag(str, "FILE", f"write them and their shares, {_TABLE}")
_STREAM = {
    "--stream": switch("keep only the ellipsoids, for a table too large for memory (linear emil)"),
    "--directory": flag(str, "FOLDER", "keep those on disk there meanwhile"),
}
_DEFAULT = """By default a model tunes itself: emil-cv for bags, mkl for views (ckl with --groups),
or their regressor for a number or a time. A flag that emil-cv lacks means emil.
A flag that the model does not use is refused."""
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
mil-socp fit slides --labels labels.csv --probability -o slides.model
mil-socp fit long.csv --bag molecule --label active --bounds 0,none --l1 auto -o sparse.model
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
            "--instance-scores": _INSTANCES,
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
            "--permutations": flag(int, "N", "refit on N permutations, for p-values", default=0),
            "--instance-scores": _INSTANCES,
            "--report": flag(str, "FILE", "write a report, as one .html file"),
            "-o --output": flag(str, "FILE", f"write the out-of-fold predictions {_TABLE}"),
            "--scheduler": flag(str, "ADDRESS", "run the folds on this Dask cluster"),
        },
        """mil-socp cv musk1.arff
mil-socp cv musk1.arff --kernel rbf --lam 0.1 --repeats 5
mil-socp cv slides --labels slides.csv --labels patients.csv --report study.html
mil-socp cv cells.h5ad --bag sample --label status --instance-scores cells.csv
mil-socp cv rna.csv cnv.csv --labels clinical.csv --time days --event status --covariates age
mil-socp cv samples.csv --model mkl --kernel usual --kernel-scaling trace --C 100""",
    ),
    "compare": Command(
        "run a list of each of --method and --solver from one start (default: every loop)",
        "DATA",
        {"files": _DATA},
        """mil-socp compare musk1.arff
mil-socp compare musk1.arff --method cccp --solver native,clarabel,scs
mil-socp compare samples.csv --model mkl""",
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


class _Parser(ArgumentParser):
    def __init__(self, examples: str, **settings: Any) -> None:
        settings["epilog"] = f"examples:\n{indent(examples, '  ')}"
        # An abbreviation in someone's script would break with the next flag to be added.
        super().__init__(
            formatter_class=RawDescriptionHelpFormatter, allow_abbrev=False, **settings
        )

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message.rstrip('.')}. See `{self.prog} --help`.")


def make_parser() -> ArgumentParser:
    """Return the parser of every command."""
    parser = _Parser(
        "\n".join(command.examples.partition("\n")[0] for command in COMMANDS.values()),
        prog="mil-socp",
        description="Large-margin learning by conic optimisation: eMIL for bags of instances,\n"
        "and MKL and CKL for tables of samples.",
    )
    parser.add_argument("--version", action="version", version=f"mil-socp {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, command in COMMANDS.items():
        about = f"{command.summary[0].upper()}{command.summary[1:]}."
        usage = f"%(prog)s {command.usage} [options]" if command.usage else None
        own = commands.add_parser(
            name, help=command.summary, description=about, usage=usage, examples=command.examples
        )
        own.add_argument("--json", action="store_true", help="print the result as JSON")
        own.add_argument("--quiet", action="store_true", help="show no progress and no remarks")
        for spellings, options in command.arguments.items():
            own.add_argument(*spellings.split(), **options)
        if command.usage.startswith("DATA"):
            _add_model(own)
        if command.usage:
            _add_reading(own, as_trained=name == "predict")
    return parser


def _add_model(parser: ArgumentParser) -> None:
    listed = "\n".join(f"{name:<16}{model.summary}" for name, model in MODELS.items())
    group = parser.add_argument_group("the model", f"{listed}\n\n{_DEFAULT}")
    group.add_argument("--model", choices=MODELS, metavar="NAME", help="one of the above")
    words = "scale the columns, from the training data alone (default: yes)"
    group.add_argument("--standardise", action=BooleanOptionalAction, help=words)
    words = "the class that a score above zero means; past two, the one to set against the rest"
    group.add_argument("--positive", metavar="CLASS", help=words)
    words = "the columns of a table of groups that are its levels, from the top"
    group.add_argument("--levels", type=flags.columns, metavar="A,B", help=words)
    for name, options in SETTINGS.items():
        known = dict(options)
        group.add_argument(flag_name(name), *known.pop("also", "").split(), **known)


def _add_reading(parser: ArgumentParser, *, as_trained: bool) -> None:
    preface = "By default it is read as the training file was. " * as_trained
    group = parser.add_argument_group(
        "reading the file", f"{preface}A COLUMN is a name, or a position from 0."
    )
    for name, options in READING.items():
        group.add_argument(flag_name(name), **options)
    # The reader's messages name this flag, so the commands that need labels know it too.
    words = "read no labels" if as_trained else SUPPRESS
    group.add_argument("--no-label", dest="label", action="store_const", const=False, help=words)
