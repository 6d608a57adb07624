"""One pipeline for regression and classification. `fit.py` states it, and names each step's file."""
