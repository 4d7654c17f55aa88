"""Connects scikit-learn's estimators, splitters and scorers to `svmfast.engine.resampling`."""
