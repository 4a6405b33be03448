"""Parts declare what they compute, and loops what they need."""

import numpy as np
import pytest

import mil_socp as ms
from mil_socp.data.bags import as_bags
from mil_socp.exceptions import InputError
from mil_socp.models.losses import Entrywise, Epsilon, Hinge, Logistic, Squared
from mil_socp.models.parts import Needs
from mil_socp.models.scores import smoothed_loss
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


@pytest.mark.parametrize("loss", [Hinge(), Squared()])
def test_many_points_together_give_what_each_gives_alone(loss):
    rng, bags, pooling = np.random.default_rng(0), as_bags(BAGS), ms.SoftMax(0.5)
    w, b, weights = rng.normal(size=(3, 4)), rng.normal(size=(3, 1)), rng.random((3, len(Y)))
    y = TARGETS if loss.regression else Y

    def pool(images, run):
        return tuple(map(np.array, zip(*(pooling(z, run.offsets) for z in images), strict=True)))

    values, gradients, slopes = smoothed_loss(bags, pool, Entrywise(loss, y, weights), w, b, 0.3)
    for k in range(3):
        model = ms.EMIL(ms.PooledBags(BAGS, pooling), y, weights=weights[k], loss=loss)
        alone = model.smoothed(w[k], b[k, 0], 0.3)
        assert values[k] + w[k] @ w[k] / 2 == pytest.approx(alone.value)
        np.testing.assert_allclose(gradients[k] + w[k], alone.w)
        assert slopes[k].sum() == pytest.approx(alone.b)
