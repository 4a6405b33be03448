"""MOVED."""

from mil_socp.models.instance_svms import ALPSVM as ALPSVM
from mil_socp.models.instance_svms import ALSVM as ALSVM
from mil_socp.models.instance_svms import AWSVM as AWSVM
from mil_socp.models.instance_svms import Annealed as Annealed
from mil_socp.models.instance_svms import check_balance as check_balance
