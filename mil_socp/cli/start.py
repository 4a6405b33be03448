"""Load a command's module quickly, in a process that exists to run it."""

import gc
import os
import signal
import sys
from importlib import import_module
from multiprocessing import forkserver


def load(module: str, *, for_workers: bool = False) -> None:
    """Import it here and, meanwhile, in a server that joblib's workers are then forked from."""
    # What imports make lives until the exit, and searching it for garbage takes half a second.
    gc.disable()
    if for_workers and sys.platform == "linux" and _start_server():
        import_module("joblib.externals.loky.backend.context").set_start_method("forkserver")
    import_module(module)
    gc.freeze()
    gc.enable()


def _start_server() -> bool:
    # It must find the modules that we do, and leave Ctrl-C to us.
    os.environ.update(PYTHONPATH=os.pathsep.join(sys.path), PYTHONSAFEPATH="1")
    forkserver.set_forkserver_preload(["mil_socp.cli.preloaded"])
    handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        forkserver.ensure_running()
    except OSError:  # Its socket needs a temporary folder with a short name.
        return False
    finally:
        signal.signal(signal.SIGINT, handler)
    return True
