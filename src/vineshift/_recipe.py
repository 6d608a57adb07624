"""What each `method` means. Nothing below this module looks at the string."""

from dataclasses import dataclass, replace

from . import _kernels
from ._runtime.checks import check_count, check_option
from .margins.fit import Smoother, adaptive_kde, fixed_kde
from .pairs.fit import NO_CLIP, PairFitter, fit_exact_kde, fit_gaussian, fit_stacked

# (trial fits a tree, least candidates a node). Tau shortlists the edges that get a trial fit.
_CRITERIA = {"tau": (0, 0), "auto": (300, 0), "likelihood": (5000, 8)}


@dataclass(frozen=True)
class Recipe:
    method: str  # a label for the fitted model
    smoother: Smoother
    fit_pairs: PairFitter
    detect: bool = True  # look for copied rows, ties and atoms
    clip: tuple[float, float] = NO_CLIP  # on the scores that enter a pair copula
    max_trees: int | None = None  # None: stop when trees stop paying
    trial_fits: int = 0
    least_listed: int = 0
    exact_tau: bool = False
    heavy_tails: bool = True  # whether a margin may have an infinite variance
    replaces_factors: bool = False  # a changed factor forgets the source, rather than shrink to it


_PAPER_CLIP = (float(_kernels.ndtri(1e-5)), float(_kernels.ndtri(0.99988)))
_RECIPES = {
    "auto": Recipe("auto", adaptive_kde, fit_stacked, trial_fits=_CRITERIA["auto"][0]),
    "gaussian": Recipe("gaussian", adaptive_kde, fit_gaussian),
    "paper": Recipe(
        "paper",
        fixed_kde,
        fit_exact_kde,
        detect=False,
        clip=_PAPER_CLIP,
        max_trees=1,
        exact_tau=True,
        replaces_factors=True,
    ),
}


def recipe_for(method: str, max_trees: int | None = None, criterion: str | None = None) -> Recipe:
    recipe = _RECIPES[check_option(method, "method", _RECIPES)]
    if max_trees is not None:
        recipe = replace(recipe, max_trees=check_count(max_trees, "max_trees"))
    if criterion is not None:
        trials, least = _CRITERIA[check_option(criterion, "criterion", _CRITERIA)]
        recipe = replace(recipe, trial_fits=trials, least_listed=least)
    return recipe
