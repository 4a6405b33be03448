"""Simulated train wheels: bags whose instances are series of unequal length."""

import numpy as np

from mil_socp.datasets.simulated import Draw, Seed, SimulatedBags, Size
from mil_socp.support.checks import check_count, check_number
from mil_socp.support.types import Array

# The share of defects that strike a second sensor as well.
_SECOND_STRIKE = 0.15


def make_wheel_bags(
    n_bags: int = 100,
    *,
    n_sensors: int = 8,
    length: Size = (30, 50),
    defect: float = 0.5,
    noise: float = 0.05,
    positive_fraction: float = 0.5,
    random_state: Seed = None,
) -> SimulatedBags:
    """Simulate the vertical force of train wheels as they pass sensors in the track.

    A bag is a wheel, and an instance is one sensor's series: a plateau, whose height is the
    wheel's load, with a slow sway and noise. A defect adds a short, ringing impact to one
    sensor's series, or in 15% of defective wheels to two. The setting is that of Krummenacher,
    Ong and Buhmann (2013), §5; the shapes are invented, and not fitted to measurements.

    Parameters
    ----------
    n_bags : int
    n_sensors : int
    length : int or (int, int)
        The least and the most samples in a series. At least 8.
    defect : float
        The typical height of an impact, where the typical load is 1.
    noise : float
        The standard deviation of the noise on each sample.
    positive_fraction : float
    random_state : int, Generator or None

    Returns
    -------
    SimulatedBags
        Each bag is a list of `n_sensors` arrays of shape (length,). Defective wheels are +1.
    """
    defect = check_number("defect", defect, allow_zero=True)
    noise = check_number("noise", noise, allow_zero=True)
    draw = Draw(n_bags, positive_fraction, check_count("n_sensors", n_sensors), random_state)
    rng, truth, bags = draw.rng, draw.witnesses(1), []
    for label, struck in zip(draw.y, truth, strict=True):
        if label > 0 and n_sensors > 1 and rng.random() < _SECOND_STRIKE:
            struck[rng.choice(np.flatnonzero(struck < 0))] = 1
        load = rng.uniform(0.9, 1.1)
        series = zip(draw.counts("length", length, n_sensors, 8), struck > 0, strict=True)
        bags.append([_force(samples, load, defect * hit, noise, rng) for samples, hit in series])
    return SimulatedBags(bags, draw.y, draw.ids, instance_labels=truth)


def _force(
    samples: int, load: float, impact: float, noise: float, rng: np.random.Generator
) -> Array:
    time = np.linspace(0, 1, samples)
    plateau = (np.tanh((time - 0.15) / 0.05) - np.tanh((time - 0.85) / 0.05)) / 2
    sway = 0.04 * np.sin(2 * np.pi * (rng.uniform(1, 2) * time + rng.random()))
    since = time - time[int(rng.uniform(0.25, 0.65) * samples)]
    ringing = (since >= 0) * np.exp(-np.abs(since) / 0.1) * np.cos(2 * np.pi * since / 0.16)
    force = plateau * (load + sway) + impact * rng.uniform(0.6, 1.4) * ringing
    return force + noise * rng.standard_normal(samples)
