"""The grammar of the command line, and its help."""

from argparse import SUPPRESS, ArgumentParser, BooleanOptionalAction, RawDescriptionHelpFormatter
from textwrap import indent
from typing import Any, NoReturn

from mil_socp import __version__
from mil_socp.cli.commands import COMMANDS
from mil_socp.cli.flags import MODELS, READING, SETTINGS, UsageError, columns, flag_name

_EXAMPLES = """mil-socp demo
mil-socp cv musk1.arff
mil-socp fit musk1.arff -o musk.model
mil-socp predict musk.model new.arff -o scores.csv
mil-socp fit --help"""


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
        _EXAMPLES,
        prog="mil-socp",
        description="Large-margin learning by conic optimisation: eMIL for bags of instances,\n"
        "and MKL and CKL for tables of samples.",
    )
    parser.add_argument("--version", action="version", version=f"mil-socp {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, command in COMMANDS.items():
        about = f"{command.summary[0].upper()}{command.summary[1:]}.{command.more}"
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
    group = parser.add_argument_group(
        "the model", f"{listed}\n\nA flag that the model does not use is refused."
    )
    group.add_argument("--model", choices=MODELS, metavar="NAME", help="one of the above")
    words = "scale the columns, from the training data alone (default: yes)"
    group.add_argument("--standardise", action=BooleanOptionalAction, help=words)
    words = "the class that a score above zero means; past two, the one to set against the rest"
    group.add_argument("--positive", metavar="CLASS", help=words)
    words = "the columns of a table of groups that are its levels, from the top"
    group.add_argument("--levels", type=columns, metavar="A,B", help=words)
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
