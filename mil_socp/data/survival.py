"""Censored times: their forms, the spellings of an event, and Harrell's C."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from mil_socp.exceptions import InputError
from mil_socp.support.checks import first_missing
from mil_socp.support.types import Array, Indices, Mask

_EVENTS = dict.fromkeys(["1", "1.0", "true", "yes", "dead", "deceased"], 1.0)
_EVENTS |= dict.fromkeys(["0", "0.0", "false", "no", "alive", "living"], 0.0)


def is_survival(y: object) -> bool:
    """Tell whether y is a structured array of two fields, or a table of `event` and `time`."""
    if isinstance(y, np.ndarray):
        return len(y.dtype.names or ()) == 2
    return sorted(str(name).lower() for name in getattr(y, "columns", ())) == ["event", "time"]


def as_survival(events: ArrayLike, times: ArrayLike) -> NDArray[np.void]:
    """Return scikit-survival's structured array."""
    y = np.empty(np.shape(times), [("event", bool), ("time", float)])
    y["event"], y["time"] = events, times
    return y


def read_survival(y: Any) -> tuple[Mask, Array]:
    """Check y, and return its events and its times, each of shape (n,). Durations become days."""
    if not is_survival(y):
        raise InputError(
            "Under `loss='cox'`, y must be a DataFrame with the columns 'event' and 'time', or a "
            "structured array of the event and then the time, as scikit-survival's Surv makes."
        )
    names = list(y.dtype.names if isinstance(y, np.ndarray) else y.columns)
    # Names outrank the order.
    swapped = names[0].lower() == "time" or names[1].lower() == "event"
    flags, given = (np.asarray(y[name]) for name in (names[::-1] if swapped else names))
    events, ids = event_flags(flags), list(getattr(y, "index", range(len(y))))
    for noun, values in (("event", events), ("time", given)):
        if (row := first_missing(values)) is not None:
            raise InputError(f"The {noun} of row {ids[row]} is missing. Leave that row out.")
    try:
        times = given / np.timedelta64(1, "D") if given.dtype.kind == "m" else given.astype(float)
    except (TypeError, ValueError) as error:
        raise InputError(f"Each time must be a number, but {error}.") from None
    if given.dtype.kind == "M":
        raise InputError("The times are dates. Give the time from each row's start to its date.")
    for at in np.flatnonzero(~np.isfinite(times) | (times < 0)):
        raise InputError(f"The time of row {ids[at]} is {times[at]:g}, but must be 0 or more.")
    return events > 0, times


def event_flags(values: ArrayLike, name: str = "event") -> Array:
    """Return 1 for an event, 0 for a censored time, and NaN where the value is missing.

    Events are 0/1, true/false, yes/no, alive/dead, or as cBioPortal's "1:DECEASED".
    """
    given = np.asarray(values, dtype=object)
    flags = np.full(len(given), np.nan)
    for row, value in enumerate(given):
        if (word := str(value).partition(":")[0].strip().lower()) in _EVENTS:
            flags[row] = _EVENTS[word]
        elif first_missing(given[row : row + 1]) is None:
            raise InputError(
                f"The column {name!r} holds {value!r}, which is neither an event nor a censored "
                "time. Give 1/0, true/false, yes/no, dead/alive, or 1:DECEASED/0:LIVING."
            )
    return flags


def concordance(events: Mask, times: Array, risks: Array, weights: Array | None = None) -> float:
    """Return Harrell's C, the share of `ranked_pairs` that are right, or NaN if there are none."""
    right, total = ranked_pairs(events, times, risks, 0, weights).sum(axis=1)
    return float(right / total) if total > 0 else np.nan


def ranked_pairs(
    events: Mask, times: Array, risks: Array, sets: Indices | int, weights: Array | None = None
) -> Array:
    """Return each row's number of right pairs, and of all its pairs, with no n × n matrix.

    A pair is an event, and a row of the same set that outlived it or was censored at that time.
    It is right if the event has the higher risk, and half right in a tie.
    """
    count, pairs = len(times), np.zeros((2, len(times)))
    weights = np.ones(count) if weights is None else weights
    places = 2 * np.unique(times, return_inverse=True)[1] + ~events
    ranks, span = np.unique(risks, return_inverse=True)[1], int(places.max(initial=0))
    offsets = np.array([0 * ranks, ranks, ranks + 1, 0 * ranks + count])
    # Each pair is counted at the highest bit in which its two places differ.
    for bit in range(span.bit_length()):
        later, blocks = (places >> bit) % 2 == 1, (sets * span + (places >> bit + 1)) * count
        for own, other, end in ((events & ~later, later, 0), (later, events & ~later, 3)):
            order = np.argsort(keys := (blocks + ranks)[other])
            sums = np.append(0, np.cumsum(weights[other][order]))
            below = sums[np.searchsorted(keys[order], blocks[own] + offsets[:, own])] * weights[own]
            pairs[:, own] += np.abs(below[1:3].mean(axis=0) - below[end]), below[3] - below[0]
    return pairs
