"""scikit-learn estimators. Only these and the demo import scikit-learn."""
