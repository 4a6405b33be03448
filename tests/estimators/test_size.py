"""How much of the package one must read to follow the default estimator."""

import sys
from pathlib import Path

import mil_socp as ms
from tests.support import random_bags


def test_the_default_estimator_has_at_most_six_of_our_classes_behind_it():
    ours = [kind for kind in ms.EMILClassifier.__mro__ if kind.__module__.startswith("mil_socp")]
    assert len(ours) <= 6, ours


def test_a_default_fit_enters_at_most_forty_files():
    (bags, y), entered = random_bags(n_bags=60), set()
    # The first fit also runs the modules that it imports.
    ms.EMILClassifier().fit(bags, y)
    profiler = sys.getprofile()
    sys.setprofile(lambda frame, *_: entered.add(frame.f_code.co_filename))
    try:
        ms.EMILClassifier().fit(bags, y)
    finally:
        sys.setprofile(profiler)
    ours = sorted(file for file in entered if Path(ms.__file__).parent in Path(file).parents)
    assert 10 < len(ours) <= 40, ours
