"""Optimisers and schedules, as in torch.optim."""

from . import lr_scheduler
from ._algorithms import SGD, Adadelta, Adagrad, Adam, AdamW, RAdam, Ranger, RMSprop
from ._optimizer import Optimizer

__all__ = [
    "SGD",
    "Adadelta",
    "Adagrad",
    "Adam",
    "AdamW",
    "Optimizer",
    "RAdam",
    "RMSprop",
    "Ranger",
    "lr_scheduler",
]
