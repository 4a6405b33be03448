"""What the server that forks the workers of ``mil-socp cv`` imports."""

from threading import RLock

from tqdm import tqdm

from mil_socp.cli.start import load

load("mil_socp.cli.commands.cv")
# tqdm's own lock is a semaphore, which a worker that Ctrl-C has killed would leave behind.
tqdm.set_lock(RLock())
