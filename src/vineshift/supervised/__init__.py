"""One pipeline for regression and classification. `fit.py` runs its steps in order."""
