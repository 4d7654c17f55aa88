"""Feeds damaged files to each reader under a memory cap (POSIX).

    python tests/fuzz_files.py [--seconds 60] [--seed 0] [data labels table model ranges load]

A reader may succeed or raise FormatError. Anything else, a crash, or ten seconds on one input ends
the run with a non-zero status, and the input is left in the file that the run names at its start.
"""

import argparse
import faulthandler
import hashlib
import json
import math
import random
import re
import struct
import tempfile
import time
import warnings
from collections import Counter
from contextlib import suppress
from io import BytesIO
from pathlib import Path

import numpy as np
import scipy.sparse as sp
from sklearn.model_selection import PredefinedSplit, RepeatedKFold

import svmfast
from svmfast.io import FormatError, load, read_data, save
from svmfast.io.liblinear import LiblinearModel
from svmfast.io.model_text import read_text, write_text
from svmfast.io.ranges import read_ranges
from svmfast.io.tables import open_table

MEMORY_CAP = 2 << 30
WORDS = [
    *b"0 1 -1 2 : . e E - + # , qid: nan inf 1e308 1e309 1e-400 4.9e-324 SV x y 0:1".split(),
    *b"2147483646 2147483647 4294967297 18446744073709551617 9007199254740993".split(),
    *b'" ; precomputed one_class nu_svr linear probA label'.split(),
    *(b" ", b"\t", b"\n", b"\r", b"\r\n", b"\0", b"\xef\xbb\xbf", b"\xff", b"0" * 30, b"9" * 400),
]
DATA = [b"+1 1:0.5 3:-2e-3\n-1 qid:4 7:1 2:.25 # note\r\n\n3\n", b"0.1 1:0.12345678901234567\n"]
MODELS = [
    b"svm_type c_svc\nkernel_type polynomial\ndegree 3\ngamma 0.5\ncoef0 0\nnr_class 3\n"
    b"total_sv 3\nrho 1 2 3\nlabel 5 1 3\nprobA 1 2 3\nprobB 1 2 3\nnr_sv 1 1 1\nSV\n"
    b"1 1 1:2\n-1 1 2:1 3:4\n-1 -1\n",
    b"svm_type nu_svr\nkernel_type precomputed\nnr_class 2\ntotal_sv 2\nrho 1\nprobA 2\nSV\n"
    b"1 0:1\n-1 0:7\n",
    b"svm_type one_class\nkernel_type linear\nnr_class 2\ntotal_sv 1\nrho 3\n"
    b"prob_density_marks -9 -7 -5 -3 -1 0.5 2 4 6 8\nSV\n1 2:1\n",
]
LINEAR = [b"solver_type L2R_LR\nnr_class 2\nlabel 1 -1\nnr_feature 2\nbias 1\nw\n1 \n2 \n3 \n"]
TABLE_MODELS = [
    b'table {"columns": ["a", "b"], "classes": ["x", "y"], "mean": [0.0, 1.0], "scale": [1.0, 2.0]}'
    b"\nsvm_type c_svc\nkernel_type linear\nnr_class 2\ntotal_sv 2\nrho 1\nlabel 1 0\nnr_sv 1 1\n"
    b"SV\n1 0:1\n-1 1:2\n"
]
TABLES = [b'title\nx;"a b";y\r\n1;2e3;"yes"\r\n;;\r\n-4;.5;no\r\n']
LABEL_LISTS = [b"0,3 1:1\n 2:1\n7\n"]
RANGES = [b"y\n0 1\n-5 5\nx\n-1 1\n1 0 2\n4 -1 0.5\n"]
JSON_VALUES = [
    *(None, True, -1, 0, 1, 2**31, 2**63, 10**30, 0.5, "", [], {}, ["list"], ["tuple", 2**40, 1]),
    *("array", "objects", "dict", "scalar", "masked", "random", "splitter", "estimator", "range"),
    *("<f8", "<i4", "|O", "<U1", "<U999999999", "<M8[s]", "|b1", "<f3", "load", "KFold", "SVR"),
]


def mutate(content, rng):
    content = bytearray(content)
    for _ in range(rng.choice([1, 1, 2, 3, 8])):
        start = rng.randint(0, len(content))
        other = rng.randint(0, len(content))
        integer = b"%d" % rng.getrandbits(rng.randint(1, 70))
        content[start : start + rng.choice([0, 0, 1, 1, 3, 20, 1000])] = rng.choice(
            [rng.choice(WORDS), rng.randbytes(1), integer, b"", content[other : other + 30]]
        )
    return bytes(content)


def check_data(content):
    """What is accepted must be what Python's own conversions make of it."""
    X, y = read_data(BytesIO(content), zero_based=True)
    lines = (line.removeprefix(b"\xef\xbb\xbf").partition(b"#")[0] for line in content.splitlines())
    rows = [re.sub(rb":\s+", b":", line).split() for line in lines if line.strip()]
    assert y.tolist() == [float(row[0]) for row in rows]
    for row, start, end in zip(rows, X.indptr[:-1], X.indptr[1:], strict=True):
        pairs = [word.split(b":") for word in row[1:] if not word.startswith(b"qid")]
        expected = sorted((int(index), float(value)) for index, value in pairs)
        assert list(zip(X.indices[start:end], X.data[start:end], strict=True)) == expected
    assert all(map(math.isfinite, [*y, *X.data]))


def check_model(content):
    """What is accepted must be consistent, and survive a round trip."""
    first, copy = read_text(BytesIO(content), zero_based=True), BytesIO()
    if isinstance(first, LiblinearModel):
        assert first.weights.shape[1:] == first.intercept.shape
        return
    assert first.model.dual_coef.shape[1] == first.model.n_support.sum() == len(first.model.support)
    write_text(copy, first, zero_based=True)
    second = read_text(BytesIO(copy.getvalue()), zero_based=True)
    # Subnormal numbers are written as zero.
    assert np.allclose(first.model.dual_coef, second.model.dual_coef, 0, np.finfo(float).tiny)


def check_table(content):
    with open_table(BytesIO(content), ["y"]) as table:
        for numbers, rows in table.chunks():
            assert np.isfinite(table.numbers(numbers, rows, ["x", "a b"])).all()


def check_label_lists(content):
    X, Y = read_data(BytesIO(content), multilabel=True)
    assert X.shape[0] == Y.shape[0]
    assert (Y.data == 1).all()


def sealed(description, arrays):
    """A saved model with a right checksum, so that the damage reaches the decoder."""
    content = b"\x89SVMFAST" + struct.pack("<IQ", 1, len(description)) + description + arrays
    return content + hashlib.sha256(content).digest()


def unsealed(content):
    (length,) = struct.unpack_from("<Q", content, 12)
    return content[20 : 20 + length], content[20 + length : -32]


def saved_models():
    X, y = np.random.default_rng(0).normal(size=(6, 2)), ["a", "b", "c"] * 2
    plain = svmfast.SVC(class_weight={"a": 2}).fit(X, y)
    plain.extras_ = [np.ma.masked_all(2, object), RepeatedKFold(), PredefinedSplit([0, 1]), np.inf]
    sparse = svmfast.SVC(random_state=np.random.RandomState(0)).fit(sp.csr_matrix(X), y)
    files = BytesIO(), BytesIO()
    for model, file in zip((plain, sparse), files, strict=True):
        save(model, file)
    return [file.getvalue() for file in files]


def check_saved(content):
    """What is accepted may hold nonsense, so predicting may raise, but it must not crash."""
    estimator = load(BytesIO(content))
    with suppress(Exception):
        estimator.predict(np.ones((3, 2)))


def mutate_saved(content, rng):
    description, arrays = unsealed(content)
    match rng.randrange(6):
        case 0:
            return mutate(content, rng)
        case 1:
            return sealed(mutate(description, rng), arrays)
        case 2:
            at = rng.randrange(len(arrays))
            return sealed(description, arrays[:at] + rng.randbytes(1) + arrays[at + 1 :])
    tree = json.loads(description)
    places, nodes = [], [tree]
    for node in nodes:
        for key in node if isinstance(node, dict) else range(len(node)):
            places.append((node, key))
            nodes += [node[key]] if isinstance(node[key], list | dict) else []
    node, key = rng.choice(places)
    node[key] = json.loads(json.dumps(rng.choice(rng.choice([JSON_VALUES, nodes]))))
    return sealed(json.dumps(tree).encode(), arrays)


TARGETS = {
    "data": (lambda: DATA, mutate, check_data),
    "model": (lambda: MODELS + LINEAR + TABLE_MODELS, mutate, check_model),
    "table": (lambda: TABLES, mutate, check_table),
    "labels": (lambda: LABEL_LISTS, mutate, check_label_lists),
    "ranges": (lambda: RANGES, mutate, lambda content: read_ranges(BytesIO(content))),
    "load": (saved_models, mutate_saved, check_saved),
}


def trials(target, seed, before=lambda content: None):
    """Try inputs without end, and yield whether each was accepted."""
    samples, damage, check = TARGETS[target]
    samples, rng = samples(), random.Random(seed)
    while True:
        content = damage(rng.choice(samples), rng)
        before(content)
        try:
            with warnings.catch_warnings(action="ignore"):
                check(content)
        except FormatError:
            yield False
        else:
            yield True


def main():
    import resource

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("targets", nargs="*", default=list(TARGETS))
    parser.add_argument("--seconds", type=float, default=60, help="for each target")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY_CAP, MEMORY_CAP))
    faulthandler.enable()
    with tempfile.NamedTemporaryFile(prefix="svmfast-fuzz-", delete=False, buffering=0) as latest:
        print("latest input:", latest.name, flush=True)

        def before(content):
            latest.seek(0)
            latest.write(content)
            latest.truncate()
            faulthandler.dump_traceback_later(10, exit=True)

        for target in options.targets:
            counts, end = Counter(), time.monotonic() + options.seconds
            for accepted in trials(target, options.seed, before):
                counts[accepted] += 1
                if time.monotonic() > end:
                    break
            faulthandler.cancel_dump_traceback_later()
            print(f"{target}: {counts[True]:,} accepted, {counts[False]:,} refused", flush=True)
    Path(latest.name).unlink()


if __name__ == "__main__":
    main()
