"""MOVED."""

from mil_socp.builders.steps import STEPS as STEPS
from mil_socp.builders.steps import centre_svm as centre_svm
from mil_socp.builders.steps import check_step as check_step
from mil_socp.builders.steps import emil_socp as emil_socp
from mil_socp.builders.steps import robust_svm as robust_svm
