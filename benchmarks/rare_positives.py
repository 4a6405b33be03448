"""With 5 to 20 % positive bags, how often does the default fit stay at w = 0 when it need not?"""

import warnings

import numpy as np

import mil_socp as ms
from benchmarks.common import print_table
from mil_socp.support.types import Array

PROBLEMS = 200


def simulate(seed: int) -> tuple[Array, Array, float]:
    rng = np.random.default_rng(seed)
    count, size, width = rng.integers(60, 160), rng.integers(5, 60), rng.integers(3, 12)
    bags, positives = rng.normal(size=(count, size, width)), round(count * rng.uniform(0.05, 0.2))
    bags[:positives, :, 0] += rng.uniform(0, 0.3)
    bags[:positives, : rng.integers(1, 4), 1] += rng.uniform(1.5, 4)
    return bags, np.where(np.arange(count) < positives, 1, -1), 10 ** rng.uniform(-2, 0.5)


def main() -> None:
    # Some of these fits rightly end at w = 0, and warn of it.
    warnings.simplefilter("ignore")
    at_zero = beaten = 0
    for seed in range(PROBLEMS):
        bags, y, lam = simulate(seed)
        fit = ms.EMILClassifier(lam=lam).fit(bags, y)
        if fit.objective_[0] >= 0.999 * 2 * np.sum(y > 0):
            balanced = ms.EMILClassifier(lam=lam, class_weight="balanced").fit(bags, y)
            other = ms.CCCP().run(fit.make_models(bags, y)[0], balanced.result_[0].solution)
            at_zero += 1
            beaten += other.objective < 0.99 * fit.objective_[0]
    header = ["simulated problems", "end at w = 0", "of those, beaten by a balanced start"]
    print_table("Rare positives", header, [[PROBLEMS, at_zero, beaten]])


if __name__ == "__main__":
    main()
