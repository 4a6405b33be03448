"""One row for each estimator, which model files and the command line both read.

It is a table, and not a declaration in each class, so that neither `--help` nor `load` has to
import every estimator.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Listing:
    """An estimator's names outside Python. None of them ever changes.

    Attributes
    ----------
    estimator : str
        Its top-level name in mil_socp.
    tag : str
        Its name in model files.
    name : str
        Its name after `--model`.
    unit : {"bag", "sample"}
        What carries a label.
    summary : str
    searches : bool
        Whether it chooses its own scaling and settings, so that it is no single problem.
    """

    estimator: str
    tag: str
    name: str
    unit: str
    summary: str
    searches: bool = False


CATALOGUE = (
    Listing("EMILClassifier", "emil", "emil", "bag", "ellipsoidal multiple-instance learning"),
    Listing("EMILClassifierCV", "emil_cv", "emil-cv", "bag", "eMIL that tunes itself", True),
    Listing("CompositeEMILClassifier", "composite_emil", "composite", "bag", "eMIL on groups"),
    Listing("RobustSVMClassifier", "robust_svm", "robust-svm", "bag", "an SVM of whole ellipsoids"),
    Listing("MISVMClassifier", "witness_svm", "MI-SVM", "bag", "baseline: one witness a bag"),
    Listing("miSVMClassifier", "relabelled_svm", "mi-SVM", "bag", "baseline: labels are learnt"),
    Listing("InstanceSVMClassifier", "instance_svm", "instance-svm", "bag", "baseline: plain SVM"),
    Listing("ALSVMClassifier", "al_svm", "al-svm", "bag", "baseline: mi-SVM, annealed"),
    Listing("ALPSVMClassifier", "alp_svm", "alp-svm", "bag", "baseline: al-svm with a known share"),
    Listing("AWSVMClassifier", "aw_svm", "aw-svm", "bag", "baseline: MI-SVM, annealed"),
    Listing("MICAClassifier", "mica", "mica", "bag", "baseline: witnesses under the 1-norm"),
    Listing("GPMILClassifier", "gpmil", "gpmil", "bag", "baseline: a Gaussian process"),
    Listing("EMDDClassifier", "em_dd", "em-dd", "bag", "baseline: one concept point"),
    Listing("APRClassifier", "apr", "apr", "bag", "baseline: one axis-parallel box"),
    Listing("MKLClassifier", "mkl", "mkl", "sample", "multiple kernel learning"),
    Listing("CKLClassifier", "ckl", "ckl", "sample", "composite kernel learning, on groups"),
    Listing("EMILRegressor", "emil_regressor", "emil-regressor", "bag", "eMIL for numeric targets"),
    Listing("MKLRegressor", "mkl_regressor", "mkl-regressor", "sample", "MKL for numeric targets"),
    Listing("CKLRegressor", "ckl_regressor", "ckl-regressor", "sample", "CKL for numeric targets"),
)
