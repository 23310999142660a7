"""The scikit-learn estimators: they check arguments, call the core and present."""
