"""Draw the pictures in docs/images/. Those of real data need MIL_SOCP_DATA."""

from collections.abc import Iterator
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import pyplot as plt
from PIL import Image
from sklearn.base import clone
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import mil_socp as ms
from benchmarks.common import data_dir
from mil_socp.estimators.paths import regularisation_path

FOLDER = Path(__file__).parents[1] / "docs" / "images"
DRAWS, EPOCHS = 5, 567
Pictures = Iterator[tuple[str, Any]]


def two_kinds_of_bag() -> tuple[list[np.ndarray], list[str]]:
    """Simulate bags in the plane: some negative, and some positive that reach back towards them."""
    # Each row is a centre, two standard deviations and a tilt in degrees.
    negative = [
        (-3.0, 1.7, 0.9, 0.4, 20),
        (-1.4, 0.6, 0.7, 0.35, 110),
        (-3.2, -0.3, 0.8, 0.45, 150),
        (-1.5, -1.6, 0.9, 0.35, 25),
        (-3.4, -2.3, 0.6, 0.4, 70),
    ]
    positive = [
        (0.7, 2.6, 1.9, 0.35, 15),
        (2.7, 1.2, 1.0, 0.45, 30),
        (1.7, -0.3, 1.5, 0.35, 10),
        (2.6, -2.0, 1.3, 0.45, -20),
    ]
    rng, bags = np.random.default_rng(0), []
    for x, y, long, short, degrees in negative + positive:
        cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
        noise = rng.normal(size=(14, 2))
        noise = (noise - noise.mean(axis=0)) / noise.std(axis=0, ddof=1)
        bags.append(noise * (long, short) @ [[cos, sin], [-sin, cos]] + (x, y))
    return bags, ["negative"] * len(negative) + ["positive"] * len(positive)


def bag_pictures() -> Pictures:
    panels = ms.plot.emil_and_robust_svm(*two_kinds_of_bag(), lam=0.1)
    yield "ellipsoids", panels[0].figure

    data = ms.datasets.make_witness_bags(60, n_features=20, random_state=0)
    model = ms.EMIL(ms.Ellipsoids.from_bags(data.bags), data.y)
    loops = {"CCCP, tight": ms.CCCP(), "CCCP, paper": ms.CCCP(step="paper"), "L-BFGS": ms.LBFGS()}
    table = ms.compare(model, loops)
    figure, (left, right) = plt.subplots(1, 2, figsize=(10, 3.6), layout="constrained")
    ms.plot.objective(table, ax=left)
    ms.plot.objective(table, against="time", ax=right)
    yield "objective", figure
    yield "sparsity", ms.plot.sparsity(ms.emil_socp(model, np.ones(model.n_features))).figure


def musk_pictures() -> Pictures:
    data = ms.datasets.fetch_bags("musk1")
    figure, panels = plt.subplots(1, 2, figsize=(10, 4.4), layout="constrained")
    for ax, pooling in zip(panels, ("ellipsoid", "max"), strict=True):
        emil = ms.EMILClassifier(lam=10, pooling=pooling)
        model = make_pipeline(ms.PerInstance(StandardScaler()), emil).fit(data.bags, data.y)
        ms.plot.ellipsoids(data.bags, data.y, model, ax=ax).set_title(pooling, pad=24)
    yield "many_bags", figure


def held_out_pictures() -> Pictures:
    size = {"bag_size": 500, "n_features": 32, "shift": 3.5, "witness_fraction": (0.005, 0.05)}
    train, test = (ms.datasets.make_slide_bags(200, random_state=seed, **size) for seed in (0, 1))
    fit = ms.EMILClassifier(pooling=ms.SoftMax(0.5), probability=True).fit(train.bags, train.y)
    figure, panels = plt.subplots(1, 3, figsize=(11, 3.4), layout="constrained")
    top = fit.decision_function(test.bags).argmax()
    ms.plot.heatmap(fit.instance_scores(test.bags)[top], test.coordinates[top], ax=panels[0])
    ms.plot.calibration(test.y, fit.predict_proba(test.bags), ax=panels[1])
    # The target is the percentage of a slide that is lesion.
    y, y_test = ([100 * np.mean(z > 0) for z in data.instance_labels] for data in (train, test))
    regressor = ms.EMILRegressor(pooling=ms.TopK(25)).fit(train.bags, y)
    ms.plot.predictions(y_test, regressor.predict(test.bags), ax=panels[2])
    yield "held_out", figure


def p300_pictures() -> Pictures:
    data, rng = ms.datasets.fetch_p300(), np.random.default_rng(0)
    draws = [rng.choice(len(data.y), EPOCHS, replace=False) for _ in range(DRAWS)]
    ckl = ms.CKLClassifier(p=1, q=1, C=10, feature_groups="channels", names=data.channels)
    fits = [clone(ckl).fit(data.X[rows], data.y[rows]) for rows in draws]
    yield "kernel_weights", ms.plot.kernel_weights(fits[0]).figure
    yield "relevance", ms.plot.relevance(fits[0]).figure

    by_channel = [fit.group_relevance_[0] for fit in fits]
    yield "scalp", ms.plot.scalp(by_channel, data.channel_xy, data.channels).figure
    by_frame = fits[0].relevance(-1).to_numpy().reshape(data.X.shape[1:])
    panels = ms.plot.scalp_frames(by_frame, data.channel_xy, times=data.times_ms)
    yield "scalp_frames", panels[0].figure

    path = regularisation_path(ckl, data.X[draws[0]], data.y[draws[0]], [1, 3, 10, 30, 100])
    yield "path", ms.plot.regularisation_path(path).figure


def path_pictures() -> Pictures:
    data = ms.datasets.make_witness_bags(100, n_features=30, random_state=0)
    path = regularisation_path(ms.EMILClassifier(), data.bags, data.y, l1s=[1, 2, 5, 10, 20, 50])
    yield "l1_path", ms.plot.regularisation_path(path).figure


def survival_pictures() -> Pictures:
    data = np.load(data_dir() / "survival" / "tcga_lgg.npz")
    rows = data["months"] > 0
    X = np.column_stack([data["X"], data["age"]])[rows]
    y = pd.DataFrame({"event": data["event"], "time": data["months"]})[rows]
    groups = {name: np.flatnonzero(data["pathway"] == name) for name in set(data["pathway"])}
    cox = ms.CKLRegressor(loss="cox", C="auto", covariates=[-1], feature_groups=groups)
    found = ms.evaluate(
        make_pipeline(StandardScaler(), cox), X, y, cv=5, baseline=False
    ).predictions
    ax = ms.plot.survival_curves(y, found.groupby("fold").prediction.rank(pct=True))
    yield "survival", ax.set_xlabel("months").figure


def save(figure: Any, path: Path) -> None:
    """Write a PNG with a palette, which takes a third of the room."""
    drawn = BytesIO()
    figure.savefig(drawn, dpi=100)
    plt.close(figure)
    image = Image.open(drawn).convert("RGB")
    image.quantize(256, Image.Quantize.MAXCOVERAGE, dither=Image.Dither.NONE).save(
        path, optimize=True
    )


def main() -> None:
    plt.switch_backend("agg")
    FOLDER.mkdir(exist_ok=True)
    simulated = (bag_pictures, held_out_pictures, path_pictures)
    for pictures in (*simulated, musk_pictures, p300_pictures, survival_pictures):
        for name, figure in pictures():
            save(figure, path := FOLDER / f"{name}.png")
            print(f"{path.name}: {path.stat().st_size / 1000:.0f} kB", flush=True)


if __name__ == "__main__":
    main()
