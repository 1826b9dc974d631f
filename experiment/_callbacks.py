"""The built-in callbacks and starting states, in one place for the builder. Importing this loads TensorFlow."""

from experiment._checkpoints import Checkpoints, restore
from experiment._display import Display
from experiment._final_models import FinalModels
from experiment._first_weights import first_weights
from experiment._lifecycle import CloseRun, OpenRun
from experiment._metrics import Metrics
from experiment._report_updates import Report
from experiment._samples import Samples
from experiment._scores import Scores
from experiment._tensorboard import Board, Profile
from experiment._votes import Votes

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
