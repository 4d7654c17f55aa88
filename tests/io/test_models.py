import warnings
from dataclasses import replace
from io import BytesIO
from itertools import combinations
from pathlib import Path

import numpy as np
import pytest
from fuzz_files import MODELS
from hypothesis import given, settings
from hypothesis import strategies as st
from libsvm_tools import libsvm, write_problem
from numpy.testing import assert_allclose, assert_array_equal

import svmfast
from svmfast.engine.kernel.formulas import Kernel
from svmfast.engine.prediction.model import KernelModel
from svmfast.io import FormatError, read_model, write_model
from svmfast.io.class_order import reorder_classes
from svmfast.io.model_text import KERNELS, KINDS, LibsvmModel, read_text, write_text
from svmfast.io.tables import Schema

TYPES, KERNEL_NAMES = list(KINDS.values()), list(KERNELS.values())
MODEL = MODELS[0]


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def random_model(seed, n_classes):
    rng = np.random.default_rng(seed)
    n_support = rng.integers(0, 4, n_classes).astype(np.int32)
    n, n_pairs = n_support.sum(), n_classes * (n_classes - 1) // 2
    return KernelModel(
        "SVC",
        Kernel("poly", rng.random(), 4, rng.normal()),
        np.arange(n, dtype=np.int32),
        rng.normal(size=(n, 3)) * 10.0 ** rng.integers(-300, 300, (n, 3)),
        n_support,
        rng.normal(size=(n_classes - 1, n)),
        *rng.normal(size=(3, n_pairs)),
    )


def text_of(content):
    file = BytesIO()
    write_text(file, content, zero_based=False)
    return file.getvalue()


@pytest.mark.parametrize("kernel", KERNEL_NAMES)
@pytest.mark.parametrize("kind", TYPES)
def test_libsvm_and_the_estimators_read_each_others_models(kind, kernel):
    X, y, X_test, _ = write_problem("SVR" in kind, kernel == "precomputed")
    ours = getattr(svmfast, kind)(kernel=kernel, gamma=0.3, coef0=0.2, degree=2).fit(X, y)
    write_model("ours", ours)
    flags = "-s", TYPES.index(kind), "-t", KERNEL_NAMES.index(kernel), "-r", 0.2
    libsvm("train", *flags, "train", "theirs")
    for name, estimator in (("ours", ours), ("theirs", read_model("theirs", X.shape[1]))):
        assert type(estimator).__name__ == kind
        libsvm("predict", "test", name, "out")
        expected, found = np.loadtxt("out"), estimator.predict(X_test)
        tied = np.zeros(len(found), bool)
        if name == "theirs" and "SVC" in kind:  # a tie goes by the order of the classes
            votes = np.sort(estimator.decision_function(X_test).round())
            tied = votes[:, -1] == votes[:, -2]
        assert tied.mean() < 0.3
        assert_allclose(found[~tied], expected[~tied], atol=1e-9)


@pytest.mark.parametrize("labels", [(1, -1), (0, 1), (7, -2, 3, 5)])
def test_probabilities_travel_in_both_directions(labels):
    X, y, X_test, _ = write_problem(labels=labels)
    ours = svmfast.SVC(probability=True, random_state=0).fit(X, y)
    write_model("ours", ours)
    libsvm("train", "-b", 1, "train", "theirs")
    for name, estimator in (("ours", ours), ("theirs", read_model("theirs"))):
        libsvm("predict", "-b", 1, "test", name, "out")
        order = np.argsort(
            [int(word) for word in Path("out").read_text().split()[1:][: len(labels)]]
        )
        expected = np.loadtxt("out", skiprows=1)[:, 1:][:, order]
        # LIBSVM stops coupling the pairs at an error of about 0.005.
        assert_allclose(estimator.predict_proba(X_test), expected, atol=5e-3)


def test_features_near_ten_million_keep_their_digits():
    X, y, X_test, _ = write_problem()
    estimator = svmfast.SVC(gamma=1).fit(X + 1e7, y)
    write_model("model", estimator)
    expected = estimator.decision_function(X_test + 1e7)
    assert_allclose(read_model("model").decision_function(X_test + 1e7), expected, atol=1e-6)


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.integers(0, 10**6), st.integers(2, 5))
def test_a_round_trip_keeps_every_bit(seed, n_classes):
    model, labels = random_model(seed, n_classes), 2**31 - 1.0 - np.arange(n_classes)
    back = read_text(BytesIO(text_of(LibsvmModel(model, labels))), zero_based=False)
    back.model.support_vectors.resize(model.support_vectors.shape)
    dense = replace(back.model, support_vectors=back.model.support_vectors.toarray())
    np.testing.assert_equal(vars(dense), vars(model))
    assert_array_equal(back.labels, labels)


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.integers(0, 10**6), st.permutations(range(4)))
def test_reordering_classes_keeps_what_each_pair_says(seed, order):
    def log_odds(model, names):
        ends, values = np.cumsum([0, *model.n_support]), np.cos(model.support)
        for pair, (i, j) in enumerate(combinations(range(4), 2)):
            score = model.intercept[pair] + sum(
                (model.dual_coef[row] * values)[ends[group] : ends[group + 1]].sum()
                for row, group in ((j - 1, i), (i, j))
            )
            odds = model.prob_a[pair] * score + model.prob_b[pair]
            yield from (((names[i], names[j]), odds), ((names[j], names[i]), -odds))

    model = random_model(seed, 4)
    moved = reorder_classes(model, np.array(order))
    assert dict(log_odds(moved, order)) == pytest.approx(dict(log_odds(model, range(4))))
    assert_array_equal(moved.support_vectors, model.support_vectors[moved.support])


def test_a_model_that_passed_through_an_editor_reads_the_same():
    edited = b"\xef\xbb\xbf" + MODEL.replace(b" ", b"\t ").replace(b"\n", b" \r\n\r\n")
    first, second = (read_text(BytesIO(text), zero_based=False) for text in (MODEL, edited))
    assert text_of(first) == text_of(second) == MODEL


@pytest.mark.parametrize("content", MODELS)
def test_a_model_cut_at_any_byte_is_refused_or_warned_of(content):
    for length in range(len(content)):
        with warnings.catch_warnings(action="error"), pytest.raises((FormatError, UserWarning)):
            read_text(BytesIO(content[:length]), zero_based=False)


@pytest.mark.parametrize("content", MODELS)
def test_a_whole_model_needs_no_final_line_break(content):
    with pytest.warns(UserWarning, match="no final line break"):
        assert text_of(read_text(BytesIO(content[:-1]), zero_based=False)) == content


@pytest.mark.parametrize("content", MODELS[1:])
def test_an_estimator_keeps_a_files_probabilities_until_it_is_refitted(content):
    write_model("model", estimator := read_model(BytesIO(content)))
    assert Path("model").read_bytes() == content
    write_model("model", estimator.fit(np.eye(4), np.arange(4)))
    assert b"prob" not in Path("model").read_bytes()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (b"c_svc", b"svc", "line 1: svm_type is 'svc'"),
        (b"svm_type", b"type", "line 1: 'type' is not part"),
        (b"SV", b'table {"columns": 1}\nSV', "line 13: table is damaged"),
        (b"SV", b'table {"columns": ["a"]}\nSV', "line 13: table does not fit"),
        (b"gamma 0.5\n", b"", "no line 'gamma'"),
        (b"0.5", b"nan", "line 4: gamma has 'nan'"),
        (b"nr_class 3", b"nr_class 2000000000", "rho has 3 values"),
        (b"total_sv 3", b"total_sv 2000000000", "cut short: it has 3 of"),
        (b"label 5", b"label 1", "names a class twice"),
        (b"label 5", b"label 0.5", "takes integers"),
        (b"nr_sv 1", b"nr_sv 2", "does not add up"),
        (b"probB 1 2 3\n", b"", "no line 'probB'"),
        (b"-1 1 2:1", b"-1 2:1", "line 15: a coefficient is missing before '2:1'"),
        (b"1:2", b"0:2", "line 14: '0:2' has index 0"),
    ],
)
def test_a_faulty_model_is_explained(old, new, message):
    with pytest.raises(FormatError, match=message):
        read_model(BytesIO(MODEL.replace(old, new)))


def test_a_model_can_be_widened_but_not_narrowed():
    assert read_model(BytesIO(MODEL), 9).predict(np.ones((2, 9))).shape == (2,)
    with pytest.raises(ValueError, match="uses 3 features"):
        read_model(BytesIO(MODEL), 2)


def test_only_a_tables_model_holds_a_kernel_that_libsvm_lacks():
    content = LibsvmModel(replace(random_model(0, 2), kernel=Kernel("laplacian", 0.5)), [0, 1])
    with pytest.raises(ValueError, match="cannot hold the laplacian kernel"):
        text_of(content)
    content.schema = Schema(["a", "b", "c"], "y", ["no", "yes"])
    back = read_text(BytesIO(text_of(content)), zero_based=False)
    assert back.model.kernel == content.model.kernel


def test_several_outputs_are_refused():
    estimator = svmfast.SVR().fit(np.eye(2), [0, 1])
    estimator.n_outputs_ = 2
    with pytest.raises(ValueError, match="one output"):
        write_model("model", estimator)


def test_what_the_format_cannot_hold_is_refused():
    X = np.eye(2)
    for estimator, message in [
        (svmfast.SVC().fit(X, ["a", "b"]), "integers as labels"),
        (svmfast.SVC().fit(X, [0, 2**31]), "integers as labels"),
        (svmfast.SVC(kernel=lambda a, b: a @ b.T).fit(X, [0, 1]), "callable"),
        (svmfast.SVC(), "not fitted"),
    ]:
        with pytest.raises(ValueError, match=message):
            write_model("model", estimator)
    assert not Path("model").exists()
