"""Pictures of vines, shifts and predictions. Needs ``pip install "vineshift[plot]"``.

Each function returns a Matplotlib figure. It is a new pyplot figure unless you pass `figure`.
"""

from importlib.util import find_spec

if not find_spec("matplotlib"):
    raise ImportError('vineshift.plot needs matplotlib: pip install "vineshift[plot]"')

from .approval import model_report
from .forecasts import predictions
from .page import html_report
from .shifts import effects, margins, pair_copula, pairs, spectra
from .timelines import monitor_report, timeline
from .trees import tree

__all__ = [
    "effects",
    "html_report",
    "margins",
    "model_report",
    "monitor_report",
    "pair_copula",
    "pairs",
    "predictions",
    "spectra",
    "timeline",
    "tree",
]
