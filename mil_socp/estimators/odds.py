"""Classifiers whose model is one of probabilities."""

import numpy as np

from mil_socp.estimators.base import Classifier
from mil_socp.estimators.diagnosis import Evidence


class ScoresAreOdds(Classifier):
    """Its scores are log-odds already, so `predict_proba` needs no ``probability=True``."""

    def _offers_probabilities(self) -> bool:
        return True

    def _review(self, evidence: Evidence) -> None:
        self.calibration_ = np.outer([1.0, 0.0], np.ones(evidence.scores.shape[1]))
        super()._review(evidence)
