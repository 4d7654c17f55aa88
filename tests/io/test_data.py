import bz2
import gzip
import lzma
import os
import threading
from contextlib import suppress
from decimal import Decimal, localcontext
from io import BytesIO, StringIO

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from libsvm_tools import libsvm
from numpy.testing import assert_array_equal
from sklearn.datasets import dump_svmlight_file, load_svmlight_file

from svmfast.io import FormatError, read_chunks, read_data, rows, streams, write_data

CLEAN = b"1 1:0.5 3:-2\n-1\n2 2:1e-3 3:7\n"
DENSE, LABELS = [[0.5, 0, -2], [0, 0, 0], [0, 0.001, 7]], [1, -1, 2]


def assert_clean(X, y):
    assert X.has_canonical_format
    assert (X.toarray().tolist(), y.tolist()) == (DENSE, LABELS)


def written(X, y, **options):
    file = BytesIO()
    write_data(file, X, y, **options)
    return file.getvalue()


def random_doubles(n):
    values = np.random.default_rng(0).integers(0, 2**64, n, np.uint64).view(np.float64)
    return values[np.isfinite(values)]


@pytest.mark.parametrize("block_bytes", [1, 7, 2**18])
@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN[:-1],
        CLEAN.replace(b"\n", b"\r\n"),
        CLEAN.replace(b"\n", b"\r"),
        b"\xef\xbb\xbf" + CLEAN,
        b"\n \n" + CLEAN.replace(b"\n", b" \n\t\n  "),
        b"# caf\xe9 1:2\n" + CLEAN.replace(b"\n", b"# 9:9\n"),
        CLEAN.replace(b" ", b"\t "),
        CLEAN.replace(b":", b": "),
        b"+1 qid:7 3:-2. 01:+.5\n-1.0 qid:7\n2e0 3:7 2:1E-03\n",
    ],
)
def test_other_spellings_read_as_the_clean_file(content, block_bytes, monkeypatch):
    monkeypatch.setattr(rows, "_BLOCK_BYTES", block_bytes)
    assert_clean(*read_data(BytesIO(content)))


@pytest.mark.parametrize(("suffix", "module"), [(".gz", gzip), (".bz2", bz2), (".XZ", lzma)])
def test_the_extension_chooses_the_compression(tmp_path, suffix, module):
    path = tmp_path / f"data{suffix}"
    write_data(path, DENSE, LABELS)
    assert module.decompress(path.read_bytes()) == written(DENSE, LABELS)
    assert_clean(*read_data(path))
    for damaged in (path.read_bytes()[:-9], CLEAN):
        path.write_bytes(damaged)
        with pytest.raises(FormatError, match="cannot be decompressed"):
            read_data(path)


@pytest.mark.parametrize(("suffix", "module"), [(".gz", gzip), (".bz2", bz2), (".xz", lzma)])
@pytest.mark.parametrize("slice_bytes", [3, 2**17])
def test_every_member_is_read_or_refused(tmp_path, monkeypatch, suffix, module, slice_bytes):
    monkeypatch.setattr(streams, "_SLICE_BYTES", slice_bytes)
    path = tmp_path / f"data{suffix}"
    first, second = module.compress(CLEAN[:9]), module.compress(CLEAN[9:])
    path.write_bytes(first + bytes(8 * (module is lzma)) + module.compress(b"") + second)
    assert_clean(*read_data(path))
    for at in range(len(second)):
        for damaged in (
            second[: at or 1],
            second[:at] + bytes([second[at] ^ 1]) + second[at + 1 :],
        ):
            path.write_bytes(first + damaged)
            with suppress(FormatError):  # a few bits, as of gzip's date, mean nothing
                assert_clean(*read_data(path))


def test_a_compressor_gets_slices_so_that_an_interrupt_need_not_wait(tmp_path, monkeypatch):
    sizes = []

    def interrupted(self, content):
        sizes.append(len(content))
        raise KeyboardInterrupt

    monkeypatch.setattr(lzma.LZMAFile, "write", interrupted)
    with pytest.raises(KeyboardInterrupt), streams.replacing(tmp_path / "big.xz") as stream:
        stream.write(np.zeros((1000, 1000)))
    assert max(sizes) <= 2**17
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("storage", [np.array, sp.csr_matrix])
def test_a_precomputed_kernel_keeps_its_zeros(storage):
    kernel, expected = np.array([[2.0, 0], [0, 3]]), b"1 0:1 1:2 2:0\n-1 0:2 1:0 2:3\n"
    assert written(storage(kernel), [1, -1], precomputed=True) == expected
    assert written(np.column_stack([[1, 2], kernel]), [1, -1], zero_based=True) == expected
    assert written(*read_data(BytesIO(expected), zero_based=True), zero_based=True) == expected
    assert written(storage(kernel), [1, -1], zero_based=True) == b"1 0:2\n-1 1:3\n"


@pytest.mark.parametrize("digits", [None, 1, 6])
def test_svm_train_reads_the_smallest_and_largest_numbers(tmp_path, digits):
    limits, path = np.finfo(float), tmp_path / "data"
    write_data(path, [[5e-324, limits.tiny], [limits.max, -1e-310]], [1e-320, 1], digits=digits)
    libsvm("train", path, tmp_path / "model")
    X, y = read_data(path)
    assert (X.toarray().tolist(), y.tolist()) == ([[0, limits.tiny], [limits.max, 0]], [0, 1])


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_pipe_can_be_written_and_read(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    writer = threading.Thread(target=write_data, args=(pipe, DENSE, LABELS))
    writer.start()
    assert_clean(*read_data(pipe))
    writer.join()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (b"1 0:5", "'0:5' has index 0.*zero_based"),
        (b"1 2147483647:1", "'2147483647:1' has an index above the limit"),
        (b"1 18446744073709551617:1", "above the limit"),
        (b"1 -2:1", "expected index:value, found '-2:1'"),
        (b"1 1:2 3", "expected index:value, found '3'"),
        (b"1 qid:x", "expected index:value, found 'qid:x'"),
        (b"1 2:1 5:1 02:3", "index 2 appears more than once"),
        (b"1 1:nan", "'1:nan' is not a finite number"),
        (b"1 1:1e999", "'1:1e999' is not a finite number"),
        (b"1 1:1e", "'1:1e' is not"),
        (b"1 1: 2:3", "'1:' is not"),
        (b"1 1:0,5", "decimal point"),
        (b"1:2 3:4", "a label is missing before '1:2'"),
        (b"cat 1:2", "the label 'cat' is not"),
        (b"1,2 1:2", "multilabel=True"),
        (b"1,0.5,3", "CSV.*write_data"),
        (b"label;height", "CSV"),
        (b"1\t0.5\t3", "CSV"),
    ],
)
@pytest.mark.parametrize("block_bytes", [5, 2**18])
def test_an_error_gives_the_file_the_line_and_the_token(
    tmp_path, monkeypatch, block_bytes, line, message
):
    monkeypatch.setattr(rows, "_BLOCK_BYTES", block_bytes)
    (path := tmp_path / "bad.txt").write_bytes(b"1 1:1\r\n\r\n# note\n" + line + b"\n1 1:1\n")
    with pytest.raises(FormatError, match=f"bad.txt, line 4: .*{message}"):
        read_data(path)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "no rows"),
        (b"\n# nothing\n", "no rows"),
        (CLEAN.decode().encode("utf-16"), "UTF-16"),
        (gzip.compress(CLEAN), r"must end in \.gz"),
    ],
)
def test_a_file_of_another_kind_is_refused(content, message):
    with pytest.raises(FormatError, match=message):
        read_data(BytesIO(content))


def test_an_endless_line_is_refused(monkeypatch):
    monkeypatch.setattr(rows, "MAX_LINE_BYTES", 2**20)
    with pytest.raises(FormatError, match="more than 1 MB"):
        read_data(BytesIO(b"1" * 2**21))


def test_bad_arguments_are_named():
    with pytest.raises(TypeError, match="'rb'"):
        read_data(StringIO("1 1:1"))
    with pytest.raises(ValueError, match="zero_based"):
        read_data(BytesIO(CLEAN), zero_based="auto")
    with pytest.raises(ValueError, match="n_features"):
        read_data(BytesIO(CLEAN), 0)
    with pytest.raises(ValueError, match="chunk_size"):
        next(read_chunks(BytesIO(CLEAN), 3, 0))


def test_the_width_and_the_first_index_are_the_callers():
    assert read_data(BytesIO(CLEAN), 5)[0].shape == (3, 5)
    assert_array_equal(read_data(BytesIO(CLEAN), zero_based=True)[0].toarray()[:, 1:], DENSE)
    narrow, _ = read_data(BytesIO(CLEAN), 2, drop_extra=True)
    assert_array_equal(narrow.toarray(), np.array(DENSE)[:, :2])
    with pytest.raises(FormatError, match="line 1: '3:-2' is beyond index 2"):
        read_data(BytesIO(CLEAN), 2)
    assert read_data(BytesIO(b"1 2147483646:1"), zero_based=True)[0].shape == (1, 2**31 - 1)


@pytest.mark.parametrize("chunk_size", [1, 7, 50, 1000])
def test_chunks_add_up_to_the_file(chunk_size, monkeypatch):
    monkeypatch.setattr(rows, "_BLOCK_BYTES", 500)
    X, y = sp.random(100, 9, 0.2, "csr", random_state=0), np.arange(100)
    parts, labels = zip(*read_chunks(BytesIO(written(X, y)), 9, chunk_size), strict=True)
    assert [len(part) for part in labels] == np.bincount(y // chunk_size).tolist()
    assert_array_equal(sp.vstack(parts).toarray(), X.toarray())
    assert_array_equal(np.concatenate(labels), y)


@pytest.mark.parametrize("block_bytes", [1, 9, 2**18])
def test_several_labels_become_a_matrix(block_bytes, monkeypatch):
    monkeypatch.setattr(rows, "_BLOCK_BYTES", block_bytes)
    content = b"2,0 1:0.5 3:-2\n1\n 2:1e-3 3:7\n\n3, 1,3 1:1\r\n0"
    expected = [[1, 0, 1, 0], [0, 1, 0, 0], [0, 0, 0, 0], [0, 1, 0, 1], [1, 0, 0, 0]]
    X, Y = read_data(BytesIO(content), multilabel=True)
    assert (X[:3].toarray().tolist(), Y.toarray().tolist()) == (DENSE, expected)
    chunks = read_chunks(BytesIO(content), 3, 2, multilabel=True, n_labels=4)
    assert sp.vstack([Y for _, Y in chunks]).toarray().tolist() == expected
    with pytest.raises(FormatError, match="label 3, but n_labels is 3"):
        read_data(BytesIO(content), multilabel=True, n_labels=3)


@pytest.mark.parametrize("labels", [b"-1", b"1.5", b"1,", b",1", b"1,,2", b"a", b"9" * 20])
def test_faulty_lists_of_labels_are_refused(labels):
    with pytest.raises(FormatError, match="line 2: expected labels"):
        read_data(BytesIO(b"1 1:1\n" + labels + b" 1:1\n"), multilabel=True)


def test_the_first_chunk_comes_before_the_rest_is_read():
    file = BytesIO(CLEAN * 100_000)
    assert_clean(*next(read_chunks(file, 3, 3)))
    assert file.tell() < len(file.getvalue()) / 4


def test_numbers_are_rounded_as_python_rounds_them():
    rng = np.random.default_rng(1)
    values = np.append(random_doubles(3000), rng.normal(size=3000))
    words = [f"{value:.{digits}e}" for value in values for digits in (5, 15, 16, 18, 24)]
    with localcontext(prec=800):
        for value in values[::3]:  # on and beside the point half-way to the next float
            middle = (Decimal(value) + Decimal(np.nextafter(value, 0))) / 2
            words += [f"{middle:e}", f"{middle:.17e}", f"{middle:.18e}"]
    words += [str(2**power + step) for power in range(52, 66) for step in range(-3, 1030, 4)]
    words += ["-0", "0e999999999999999999999", "4.9e-324", "2e-324", "1.7976931348623157e308"]
    words += ["0." + "0" * 400 + "1e401", "1" + "0" * 30, "1e23", "0.99999999999999999", "0" * 30]
    _, y = read_data(BytesIO("\n".join(words).encode()))
    assert y.tobytes() == np.array([float(word) for word in words]).tobytes()


@pytest.mark.parametrize("digits", [None, 1, 6, 17])
def test_numbers_are_written_as_python_writes_them(digits):
    rng = np.random.default_rng(2)
    short = rng.integers(1, 10 ** rng.integers(1, 17, 3000)) / 10.0 ** rng.integers(0, 9, 3000)
    values = np.concatenate([random_doubles(1000), short, -short])
    values = values[(abs(values) > 1e-307) & (abs(values) < 1e308)].tolist()
    lines = written(np.array(values)[:, None], np.ones(len(values)), digits=digits).decode()
    words = [f"{v:.{digits}g}" if digits else repr(v).removesuffix(".0") for v in values]
    assert lines.splitlines() == [f"1 1:{word}" for word in words]


@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    arrays(
        np.float64,
        st.tuples(st.integers(1, 6), st.integers(2, 6)),
        elements=st.just(0.0)
        | st.floats(allow_nan=False, allow_infinity=False, allow_subnormal=False),
    ),
    st.sampled_from([np.array, sp.csr_matrix, sp.coo_array]),
    st.booleans(),
)
def test_a_round_trip_changes_nothing(table, storage, zero_based):
    content = written(storage(table[:, 1:]), table[:, 0], zero_based=zero_based)
    X, y = read_data(BytesIO(content), table.shape[1] - 1, zero_based=zero_based)
    assert_array_equal(np.column_stack([y, X.toarray()]), table)


def test_scikit_learn_agrees_in_both_directions():
    X, y, theirs = sp.random(3000, 60, 0.5, "csr", random_state=0), np.arange(3000.0), BytesIO()
    assert (load_svmlight_file(BytesIO(written(X, y)))[0] != X).nnz == 0
    dump_svmlight_file(X, y, theirs, zero_based=False, comment="a header", query_id=y.astype(int))
    content = theirs.getvalue()
    assert (read_data(BytesIO(content))[0] != load_svmlight_file(BytesIO(content))[0]).nnz == 0


@pytest.mark.parametrize(
    ("X", "y", "message"),
    [([[np.nan]], [1], "NaN"), ([[1]], ["a"], "real numbers"), ([[1]], [1, 2], "each row")],
)
def test_a_failed_write_leaves_the_old_file(tmp_path, X, y, message):
    (path := tmp_path / "data").write_bytes(b"old")
    with pytest.raises(ValueError, match=message):
        write_data(path, X, y)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"old"]


@pytest.mark.skipif(os.name != "posix", reason="needs links and permission bits")
def test_replacing_a_file_keeps_its_links_and_permissions(tmp_path):
    (target := tmp_path / "target").touch(0o600)
    (link := tmp_path / "link").symlink_to(target)
    write_data(link, DENSE, LABELS)
    assert_clean(*read_data(target))
    assert target.stat().st_mode & 0o777 == 0o600
