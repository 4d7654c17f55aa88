"""Fits under a budget of support vectors.

The model is an expansion over a *basis* of chosen rows. With L L' the basis's kernel matrix, that
is a linear SVM on the features L^-1 k(x), which are computed as they are needed.
"""
