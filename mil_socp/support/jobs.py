"""Seeds and joblib settings, for work whose answer must not depend on the number of jobs."""

from typing import Any

import numpy as np

from mil_socp.exceptions import InputError


def check_seed(random_state: Any) -> np.random.Generator:
    """Return the generator that a seed, a generator or None means."""
    if isinstance(random_state, np.random.RandomState):
        random_state = random_state.randint(2**31)
    try:
        return np.random.default_rng(random_state)
    except (TypeError, ValueError):
        raise InputError(f"`random_state` must be a seed or None, not {random_state!r}.") from None


def return_as() -> str:
    """Take each answer as it comes, where joblib's backend can do that."""
    from joblib.parallel import get_active_backend

    return "generator" if get_active_backend()[0].supports_return_generator else "list"
