"""The built-in callbacks and starting states, in one place for the builder. Importing this loads TensorFlow."""

from cyclegan_runner._internal.callbacks.checkpoints import Checkpoints, restore
from cyclegan_runner._internal.callbacks.display import Display
from cyclegan_runner._internal.callbacks.final_models import FinalModels
from cyclegan_runner._internal.callbacks.lifecycle import CloseRun, OpenRun
from cyclegan_runner._internal.callbacks.limits import Votes
from cyclegan_runner._internal.callbacks.metrics import Metrics
from cyclegan_runner._internal.callbacks.report import Report
from cyclegan_runner._internal.callbacks.samples import Samples
from cyclegan_runner._internal.callbacks.scores import Scores
from cyclegan_runner._internal.callbacks.tensorboard import Board, Profile
from cyclegan_runner._internal.launch.first_weights import first_weights

__all__ = [
    "Board",
    "Checkpoints",
    "CloseRun",
    "Display",
    "FinalModels",
    "Metrics",
    "OpenRun",
    "Profile",
    "Report",
    "Samples",
    "Scores",
    "Votes",
    "first_weights",
    "restore",
]
