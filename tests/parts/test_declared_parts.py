"""Parts declare what they compute, and loops what they need."""

import pytest

import mil_socp as ms
from mil_socp.exceptions import InputError
from mil_socp.models.losses import Epsilon, Hinge, Logistic, Squared
from mil_socp.models.parts import Needs
from tests.parts_support import simulated

BAGS, Y, TARGETS, WEIGHTS = simulated()


@pytest.mark.parametrize("loss", [Hinge, Logistic, Squared, Epsilon])
@pytest.mark.parametrize("pooling", [ms.TopK, ms.SoftMax])
def test_an_empty_subclass_runs_natively(loss, pooling):
    def fit(loss, pooling):
        y = TARGETS if loss.regression else Y
        return ms.CCCP().run(ms.EMIL(ms.PooledBags(BAGS, pooling(2)), y, loss=loss()))

    renamed = fit(type("MyLoss", (loss,), {}), type("MyPooling", (pooling,), {}))
    assert renamed.history[-1].report.solver == "native"
    assert renamed.objective == fit(loss, pooling).objective


def test_a_subclass_that_changes_the_mathematics_is_not_taken_for_its_parent():
    class Doubling:
        steepest = 2.0

        def value(self, excess):
            return 2 * super().value(excess)

        def smoothed(self, excess, delta):
            return tuple(2 * part for part in super().smoothed(excess, delta))

        def expression(self, excess):
            return 2 * super().expression(excess)

    class Doubled(Doubling, Hinge):
        pass

    means = ms.PooledBags(BAGS, "mean")
    doubled = ms.CCCP().run(ms.EMIL(means, Y, lam=2, loss=Doubled()))
    assert doubled.history[-1].report.solver != "native"
    assert doubled.objective == pytest.approx(2 * ms.CCCP().run(ms.EMIL(means, Y)).objective)


def test_needs_name_the_part_and_a_way_out():
    model = ms.EMIL(ms.PooledBags(BAGS, ms.TopK(2)), Y, loss="logistic")
    assert Needs(loss={"logistic"}, penalty={"ridge"}).allows(model.parts)
    with pytest.raises(InputError, match=r"Mine cannot take the pooling TopK\(k=2\). Use CCCP."):
        Needs(pooling={"mean"}, instead="Use CCCP.").check(model.parts, "Mine")
