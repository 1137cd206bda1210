"""The layers as functions of their inputs and weights, as in torch.nn.functional."""

from ..._tensor.arithmetic import sigmoid as sigmoid
from ..._tensor.arithmetic import tanh as tanh
from ..._tensor.reductions import log_softmax as log_softmax
from ..._tensor.reductions import softmax as softmax
from ._basic import *
from ._losses import *
from ._norms import *
from ._windows import *
