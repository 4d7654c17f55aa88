import json
import pickle
from io import BytesIO

import numpy as np
import pytest
import scipy.sparse as sp
from fuzz_files import sealed
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp
from numpy.testing import assert_array_equal
from sklearn import model_selection
from sklearn.utils import get_tags

import svmfast
from svmfast.estimators.base import Estimator
from svmfast.io import FormatError

X = np.random.default_rng(0).normal(size=(30, 3))
y = np.arange(30) % 3


def saved(estimator):
    file = BytesIO()
    svmfast.save(estimator, file)
    return file.getvalue()


def carried(value):
    """The value after a round trip in an estimator's state."""
    estimator = svmfast.SVC()
    estimator.extra_ = value
    return svmfast.load(BytesIO(saved(estimator))).extra_


def assert_same(found, expected):
    assert type(found) is type(expected)
    if isinstance(expected, Estimator):
        assert_same(sorted(found.__getstate__().items()), sorted(expected.__getstate__().items()))
    elif isinstance(expected, dict):
        assert_same(list(found.items()), list(expected.items()))
    elif isinstance(expected, list | tuple):
        for pair in zip(found, expected, strict=True):
            assert_same(*pair)
    elif sp.issparse(expected):
        assert_same(found.toarray(), expected.toarray())
    elif isinstance(expected, np.ndarray):
        assert (found.shape, found.dtype) == (expected.shape, expected.dtype.newbyteorder("="))
        assert repr(found.tolist()) == repr(expected.tolist())
        assert found.flags.writeable or not expected.flags.writeable  # pickle 5 keeps the flag
    else:
        assert repr(found) == repr(expected)


@pytest.mark.parametrize("storage", [np.array, sp.csr_matrix])
@pytest.mark.parametrize("name", [name for name in svmfast.__all__ if name[0].isupper()])
def test_every_estimator_comes_back_the_same(name, storage):
    estimator = getattr(svmfast, name)()
    estimator.fit(storage(X) if get_tags(estimator).input_tags.sparse else X, y)
    expected = estimator.predict(X)
    pickled = [pickle.loads(pickle.dumps(estimator, protocol)) for protocol in (4, 5)]
    for loaded in (svmfast.load(BytesIO(saved(estimator))), *pickled):
        assert_same(loaded, estimator)
        assert_array_equal(loaded.predict(X), expected)


def test_labels_and_feature_names_are_kept(tmp_path):
    pd = pytest.importorskip("pandas")
    frame, labels = pd.DataFrame(X, columns=["é", "1", "c"]), pd.Series(["007", "b", "猫"] * 10)
    estimator = svmfast.SVC(class_weight={"b": 2}, probability=True).fit(frame, labels)
    svmfast.save(estimator, tmp_path / "model.gz")
    loaded = svmfast.load(tmp_path / "model.gz")
    assert_same(loaded, estimator)
    assert_array_equal(loaded.predict_proba(frame), estimator.predict_proba(frame))


dtypes = st.sampled_from(["?", "i1", ">i4", "u8", "f4", "f8", "U3", "S2", "M8[s]"])
leaves = st.one_of(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=4),
    hnp.arrays(dtypes, hnp.array_shapes(min_dims=0, min_side=0, max_side=3)).map(np.transpose),
    dtypes.map(np.dtype).flatmap(hnp.from_dtype).filter(lambda value: value not in ("", b"")),
)


@settings(derandomize=True, deadline=None, max_examples=100)
@given(
    st.recursive(
        leaves,
        lambda inner: (
            st.lists(inner, max_size=3)
            | st.tuples(inner, inner)
            | st.dictionaries(st.integers() | st.text(max_size=2), inner, max_size=3)
        ),
        max_leaves=6,
    )
)
def test_plain_values_keep_their_types(value):
    assert_same(carried(value), value)


@pytest.mark.parametrize(
    "value",
    [
        np.str_(""),
        np.array([["a", None], [1.5, (1, 2)]], object),
        np.ma.MaskedArray([1.0, 2.0], [True, False]),
        np.ma.masked_all(2, object),
        sp.csr_array(np.eye(2, dtype=np.float32)),
        range(1, 9, 2),
        svmfast.SVR(C=2),
        model_selection.StratifiedKFold(3, shuffle=True, random_state=1),
        model_selection.RepeatedKFold(n_splits=3, n_repeats=2),
        model_selection.LeaveOneOut(),
        model_selection.PredefinedSplit([0, 1, -1]),
    ],
)
def test_what_a_search_holds_comes_back(value):
    assert_same(carried(value), value)


def test_a_random_state_goes_on_where_it_was():
    random = np.random.RandomState(3)
    random.normal()
    assert_array_equal(carried(random).normal(size=3), random.normal(size=3))


def test_a_callback_is_dropped_and_other_code_is_refused(tmp_path):
    estimator = svmfast.SVC(callback=print)
    assert svmfast.load(BytesIO(saved(estimator))).callback is None
    assert estimator.callback is print
    with pytest.raises(TypeError, match="SVC.kernel: it is a callable"):
        svmfast.save(svmfast.SVC(kernel=np.dot), tmp_path / "model")
    for foreign in ([estimator], type("SVC", (svmfast.SVC,), {})()):
        with pytest.raises(TypeError, match="takes an svmfast estimator"):
            svmfast.save(foreign, tmp_path / "model")
    assert not list(tmp_path.iterdir())


def test_any_cut_or_changed_byte_is_noticed():
    content = saved(svmfast.SVC().fit(X[:4], y[:4]))
    for at in range(len(content)):
        for damaged in (content[:at], content[:at] + bytes([content[at] ^ 1]) + content[at + 1 :]):
            with pytest.raises(FormatError):
                svmfast.load(BytesIO(damaged))


def test_a_newer_file_and_a_pickle_are_told_apart():
    content = saved(svmfast.SVC())
    with pytest.raises(FormatError, match="format 3.*Upgrade"):
        svmfast.load(BytesIO(content[:8] + b"\3" + content[9:]))
    with pytest.raises(FormatError, match="not written by svmfast.save"):
        svmfast.load(BytesIO(pickle.dumps(svmfast.SVC())))


@pytest.mark.parametrize(
    ("description", "message"),
    [
        (["estimator", "save", {}], "no estimator named 'save'"),
        (["estimator", "SVC", {"_format": 1, "predict": 1}], "would replace SVC.predict"),
        (["estimator", "SVC", {"_format": 2, "@model": {"next": 1}}], "field 'next'.*Upgrade"),
        (["estimator", "SVC", {"_format": 2, "@model": 1}], "cannot be loaded"),
        (
            ["estimator", "SVC", {"_format": 2, "@requests": {"owner": {"a": 1}}}],
            "cannot be loaded",
        ),
        (["splitter", "GridSearchCV", {}], "unknown form"),
        (["array", "|O", 1], "unknown form"),
        (["array", "<f8", 2**40], "larger than the file"),
        (["list"], "exactly one estimator"),
    ],
)
def test_a_right_checksum_does_not_make_a_file_trusted(description, message):
    with pytest.raises(FormatError, match=message):
        svmfast.load(BytesIO(sealed(json.dumps(description).encode(), b"")))
