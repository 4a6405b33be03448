"""MOVED."""

from mil_socp.builders.steps import annealed_svm as annealed_svm
from mil_socp.builders.steps import copied_label_svm as copied_label_svm
from mil_socp.builders.steps import mean_witness_svm as mean_witness_svm
from mil_socp.builders.steps import relabelled_svm as relabelled_svm
