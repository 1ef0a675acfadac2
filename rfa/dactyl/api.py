"""The Shadow Hand's parts of the shared packages, under their names in `rfa.dactyl`."""

from rfa.envs.shadow.sensors import Reading
from rfa.evaluation.trial import evaluate
from rfa.evaluation.trial_scores import Trials, trial_table
from rfa.evaluation.trial_trace import Trace, play
from rfa.policies.reorientation_controller import ReorientationController as Controller
from rfa.visualization.episodes import render

__all__ = ["Controller", "Reading", "Trace", "Trials", "evaluate", "play", "render", "trial_table"]
