"""Many related fits of one model: folds, permuted targets and subsets of the features.

`scoring.py` is the entry point, and `elimination.py` that of recursive feature elimination.
"""
