import numpy as np
from numpy.testing import assert_array_equal
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import PredefinedSplit, cross_val_predict

from svmfast.engine import predict_held_out


def test_predictions_equal_those_of_cross_val_predict():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(30, 3))
    Y = rng.normal(size=(30, 2))
    folds = rng.permutation(30) % 4

    def predict_fold(fold, rows):
        return LinearRegression().fit(X[folds != fold], Y[folds != fold]).predict(X[rows])

    predictions = np.full(Y.shape, np.nan)
    assert predict_held_out(folds, predict_fold, predictions)
    expected = cross_val_predict(LinearRegression(), X, Y, cv=PredefinedSplit(folds))
    assert_array_equal(predictions, expected)


def test_a_row_with_a_negative_fold_keeps_its_entry():
    predictions = np.full(5, 7)
    assert predict_held_out(np.array([1, -1, 0, -2, 1]), lambda f, rows: 10 * f + rows, predictions)
    assert predictions.tolist() == [10, 7, 2, 7, 14]


def test_none_stops_at_that_fold_and_keeps_the_earlier_predictions():
    visited_folds = []

    def predict_fold(fold, rows):
        visited_folds.append(fold)
        return None if fold == 1 else rows

    predictions = np.full(6, -1)
    assert not predict_held_out(np.arange(6) % 3, predict_fold, predictions)
    assert visited_folds == [0, 1]
    assert predictions.tolist() == [0, -1, -1, 3, -1, -1]


def test_without_a_fold_nothing_is_fitted():
    predictions = np.ones(3)
    assert predict_held_out(np.full(3, -1), None, predictions)
    assert predictions.tolist() == [1, 1, 1]
