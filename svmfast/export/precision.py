"""The error that float32 inputs and outputs cause in an export that computes in float64.

Nothing here depends on the export format. A kernel model's support vectors stand in for its
training rows, and a scaler's statistics for the rows that it was fitted on.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
from sklearn.decomposition import PCA
from sklearn.preprocessing import MinMaxScaler, RobustScaler, StandardScaler

from svmfast.engine import Floats, KernelModel, Predictor, to_dense

# The RMS error allowed, relative to the standard deviation of the value. The fraction of labels
# that change is of the same order. Standardised data give about 1e-7.
MAX_RELATIVE_ERROR = 0.01
# The RMS error of one rounding to float32, relative to the value, at the start of a binade.
FLOAT32_RMS_ERROR = 2.0**-23 / 12**0.5
# Values that vary by less than this fraction of their magnitude are constant up to float64 noise.
MIN_RELATIVE_SPREAD = 1e-12
# An RMS error from this many rows is accurate to about 5%.
MAX_SAMPLE_ROWS = 256
# The outlier threshold covers this multiple of the largest error among the support vectors, since
# the rounding inside transformers is simulated, not reproduced.
THRESHOLD_SAFETY_FACTOR = 4


def check_transformers(transformers: Iterable[Any]) -> float:
    """Return the RMS error of transformers run in float32, relative to their outputs' spread.

    Raises ValueError if the error of a feature exceeds `MAX_RELATIVE_ERROR`.
    """
    largest_error = 0.0
    for transformer in transformers:
        largest_error = max(largest_error, FLOAT32_RMS_ERROR)
        statistics = _get_feature_statistics(transformer)
        if statistics is None:
            continue
        centers, spreads = statistics
        is_varying = spreads > MIN_RELATIVE_SPREAD * abs(centers)
        errors = FLOAT32_RMS_ERROR * abs(centers) / np.where(is_varying, spreads, np.inf)
        feature = int(errors.argmax())
        if errors[feature] > MAX_RELATIVE_ERROR:
            name = type(transformer).__name__
            raise ValueError(_describe_feature(name, feature, centers[feature], spreads[feature]))
        largest_error = max(largest_error, float(_compute_rms(errors)))
    return largest_error


def check_input_rounding(model: KernelModel, transformer_error: float) -> None:
    """Raise ValueError if float32 input changes the scores by more than `MAX_RELATIVE_ERROR`.

    `transformer_error` is the result of `check_transformers`: 0 if no transformer precedes `model`.
    """
    if len(model.support) < 2:
        return
    rows = _sample_support_vectors(model)
    rounded_rows = _round_rows(rows, transformer_error)
    if _are_scores_stable(model, rows, rounded_rows):
        return
    shifts = _compute_rms(rounded_rows - rows)
    feature_spreads = rows.std(axis=0)
    feature = int((shifts / (feature_spreads + shifts + np.finfo(float).tiny)).argmax())
    raise ValueError(
        _describe_feature(model.kind, feature, rows[:, feature].mean(), feature_spreads[feature])
    )


def check_cancellation(model: KernelModel) -> None:
    """Raise ValueError if the scores depend on the order of operations even in float64.

    Only a polynomial kernel's values are large enough for that.
    """
    if model.kernel.name != "poly" or len(model.support) < 2:
        return
    rows = _sample_support_vectors(model)
    if not _are_scores_stable(model, rows, np.nextafter(rows, np.inf)):
        raise ValueError(
            f"The polynomial kernel of this {model.kind} cancels even in float64, so no export "
            "can reproduce its scores. Standardise the features and fit it again"
        )


def describe_predictions(model: KernelModel) -> tuple[float, float]:
    """Return the mean and the standard deviation of a regressor's predictions."""
    if not len(model.support):
        return float(model.intercept[0]), 0.0
    predictions = Predictor(model).compute_scores(_sample_support_vectors(model), 1)
    return float(predictions.mean()), float(predictions.std())


def compute_outlier_threshold(
    model: KernelModel, kernel_error: float, transformer_error: float, is_input_rounded: bool
) -> float:
    """Return the lowest score of an inlier of an exported OneClassSVM.

    Training rows on the margin score barely above 0, so rounding alone would flag many of them.
    The threshold lies below 0 by that rounding error, but above every flagged training row.
    `kernel_error` is the relative error of the export's own kernel values.
    """
    rows = np.asarray(to_dense(model.support_vectors), float)
    predictor = Predictor(model)
    scores = predictor.compute_scores(rows, 1)
    largest_error = kernel_error * abs(model.intercept[0])  # the kernel sum on the margin
    if is_input_rounded:
        errors = predictor.compute_scores(_round_rows(rows, transformer_error), 1) - scores
        largest_error += abs(errors).max(initial=0)
    highest_outlier_score = scores[scores < 0].max(initial=-np.inf)
    return float(max(-THRESHOLD_SAFETY_FACTOR * largest_error, highest_outlier_score / 2))


def _are_scores_stable(model: KernelModel, rows: Floats, perturbed_rows: Floats) -> bool:
    """Return whether the scores of the two matrices agree to `MAX_RELATIVE_ERROR`."""
    predictor = Predictor(model)
    scores = predictor.compute_scores(rows, 1)
    errors = _compute_rms(predictor.compute_scores(perturbed_rows, 1) - scores)
    if model.kind == "OneClassSVM":  # its support vectors may all have the score 0
        noise = np.random.default_rng(0).normal(size=rows.shape)
        scores = np.vstack([scores, predictor.compute_scores(rows + noise * rows.std(axis=0), 1)])
    spreads = np.maximum(scores.std(axis=0), MIN_RELATIVE_SPREAD * abs(scores).max(axis=0))
    return bool((errors <= MAX_RELATIVE_ERROR * spreads).all())


def _get_feature_statistics(transformer: Any) -> tuple[Floats, Floats] | None:
    """Return the centre and the spread of each input feature, if `transformer` records both."""
    state = vars(transformer)
    match transformer:
        case StandardScaler() if state.get("mean_") is not None and transformer.var_ is not None:
            return transformer.mean_, np.sqrt(transformer.var_)
        case MinMaxScaler() if "data_min_" in state:
            return transformer.data_min_, transformer.data_range_ / 12**0.5
        case RobustScaler(with_centering=True, with_scaling=True) if "scale_" in state:
            # An interquartile range of 0 is stored as 1.
            return transformer.center_, np.where(transformer.scale_ == 1, 0, transformer.scale_)
        case PCA() if "components_" in state:
            # The components mix the features, so compare with their mean variance.
            spread = np.sqrt(transformer.explained_variance_.sum() / len(transformer.mean_))
            return transformer.mean_, np.full(len(transformer.mean_), spread)
    return None


def _sample_support_vectors(model: KernelModel) -> Floats:
    """Return up to `MAX_SAMPLE_ROWS` evenly spaced support vectors as a dense float64 matrix."""
    stride = -(-len(model.support) // MAX_SAMPLE_ROWS)
    return np.asarray(to_dense(model.support_vectors[::stride]), float)


def _round_rows(rows: Floats, transformer_error: float) -> Floats:
    """Return `rows` as the exported SVM receives them."""
    if transformer_error == 0:
        return rows.astype(np.float32).astype(float)
    errors = FLOAT32_RMS_ERROR * abs(rows) + transformer_error * rows.std(axis=0)
    return rows + errors * np.random.default_rng(0).normal(size=rows.shape)


def _compute_rms(values: Floats) -> Floats:
    return np.sqrt(np.mean(np.square(values), axis=0))


def _describe_feature(estimator_name: str, feature: int, center: float, spread: float) -> str:
    return (
        f"float32 cannot resolve feature {feature} of the input of this {estimator_name}: it "
        f"varies by {spread:.3g} around {center:.9g}, where float32 values are "
        f"{abs(np.spacing(np.float32(center))):.3g} apart. Subtract the offset from the data "
        "before fitting, or export with float64 input"
    )
