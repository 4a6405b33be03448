"""The `mil-socp` command. Each subcommand is a module of `commands`, imported only to run it."""

import importlib
import io
import os
import sys
import warnings
from collections.abc import Sequence

from mil_socp.cli import console
from mil_socp.cli.flags import UsageError, as_flag
from mil_socp.cli.parser import make_parser
from mil_socp.cli.start import load
from mil_socp.exceptions import MilSocpError, reworded

__all__ = ["main"]

# As a shell reports them: the last two are 128 plus the signal's number.
_FAILED, _USAGE, _INTERRUPTED, _CLOSED_PIPE = 1, 2, 130, 141


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command, by default that of ``sys.argv``, and return its exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    try:
        status = _run(sys.argv[1:] if argv is None else list(argv), is_program=argv is None)
        sys.stdout.flush()
    except KeyboardInterrupt:
        console.complain("interrupted.")
        return _INTERRUPTED
    except BrokenPipeError:
        console.discard(sys.stdout)
        console.complain("stopped: the output was closed before all of it was written.")
        return _CLOSED_PIPE
    except Exception as error:
        if os.environ.get("MIL_SOCP_TRACEBACK"):
            raise
        console.complain(f"error: {_explain(error)}")
        return _USAGE if isinstance(error, UsageError) else _FAILED
    return status


def _run(argv: list[str], *, is_program: bool) -> int:
    parser = make_parser()
    if not argv:
        parser.print_help(sys.stderr)
        return _USAGE
    if "--bounds" in argv[:-1]:
        # argparse would take "-1,1" for a flag.
        at = argv.index("--bounds")
        argv[at : at + 2] = [f"--bounds={argv[at + 1]}"]
    try:
        args = parser.parse_args(argv)
    except SystemExit:
        # Only --help and --version end in this way.
        return 0
    # How messages name the data. Unless there are several files, it is also the path.
    args.data = ", ".join(getattr(args, "files", ()))
    module = f"mil_socp.cli.commands.{args.command}"
    if is_program:
        load(module, for_workers=args.command == "cv" and args.n_jobs != 1)
    with warnings.catch_warnings():
        warnings.showwarning = console.warning_printer(args)
        if answer := importlib.import_module(module).run(args):
            answer.show(as_json=args.json)
    return 0


def _explain(error: Exception) -> str:
    if isinstance(error, MilSocpError):
        return reworded(error, as_flag)
    if isinstance(error, OSError) and error.strerror:
        if error.filename is None:
            # The fault may lie in standard output, which Python flushes again on its way out.
            console.discard(sys.stdout)
        return f"{error.filename or 'Cannot write'}: {error.strerror}."
    return f"{type(error).__name__}: {error} (MIL_SOCP_TRACEBACK=1 shows where)"
