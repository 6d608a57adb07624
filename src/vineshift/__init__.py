"""Domain adaptation, shift detection and density estimation with non-parametric vine copulas."""

from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ._io.storage import load, save
from ._kernels import has_openmp, instruction_set
from ._numerics.tau import kendall_tau
from ._runtime.progress import progress
from ._runtime.threads import threads
from .margins.margin import Margin
from .mixture.model import VineMixture
from .pairs.copula import PairCopula
from .shift.detect import detect_shift
from .shift.mmd import MMDResult, mmd2, mmd_test
from .shift.report import ShiftReport
from .vine.model import Vine

if TYPE_CHECKING:
    from .estimators.aligner import VineAligner as VineAligner
    from .estimators.classifier import VineClassifier as VineClassifier
    from .estimators.density import VineDensity as VineDensity
    from .estimators.monitor import Monitor as Monitor
    from .estimators.regressor import VineRegressor as VineRegressor
    from .estimators.splitter import TargetKFold as TargetKFold

__version__ = "0.1.0"

# Loaded on first use, so that the core imports only NumPy and SciPy.
_LAZY = {
    "Monitor": ".estimators.monitor",
    "TargetKFold": ".estimators.splitter",
    "VineAligner": ".estimators.aligner",
    "VineClassifier": ".estimators.classifier",
    "VineDensity": ".estimators.density",
    "VineRegressor": ".estimators.regressor",
}

__all__ = [
    "MMDResult",
    "Margin",
    "PairCopula",
    "ShiftReport",
    "Vine",
    "VineMixture",
    "detect_shift",
    "get_include",
    "has_openmp",
    "instruction_set",
    "kendall_tau",
    "load",
    "mmd2",
    "mmd_test",
    "progress",
    "save",
    "threads",
]


def get_include() -> str:
    """The folder to give Cython with ``-I``, so that it finds ``cimport vineshift``."""
    return str(Path(__file__).parent.parent)


def __dir__() -> list[str]:
    return [*__all__, *_LAZY]


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = getattr(import_module(_LAZY[name], __name__), name)
    return globals()[name]
