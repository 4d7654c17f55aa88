"""svmfast's own model file: a signature, a version, JSON, raw arrays and a checksum."""

import hashlib
import json
import struct
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from svmfast.estimators.schema import FORMAT
from svmfast.io.streams import SIGNATURE, File, FormatError, name_of, reading, replacing
from svmfast.saving import pipelines
from svmfast.saving.values import Decoder, Encoder, is_estimator

_SIZES = struct.Struct("<IQ")  # the version, and the length of the JSON
_CHECKSUM_BYTES = 32
_MALFORMED = ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError


def save(estimator: Any, file: File) -> None:
    """Save an estimator with its parameters, labels and feature names. See `load`.

    Parameters
    ----------
    estimator : an svmfast estimator, or a Pipeline or other estimator of scikit-learn
        Those of scikit-learn need the ``pipelines`` extra. A ``callback`` is left out. Any other
        code, such as a callable kernel, is an error.
    file : path or binary file
        A path is replaced only when all is written, and compressed if it ends in ``.gz``,
        ``.bz2`` or ``.xz``.

    Examples
    --------
    >>> import io, svmfast
    >>> file = io.BytesIO()
    >>> svmfast.save(svmfast.SVC(C=3).fit([[0.0], [1.0]], ["no", "yes"]), file)
    >>> svmfast.load(io.BytesIO(file.getvalue())).predict([[0.9]]).tolist()
    ['yes']
    """
    encoder = Encoder()
    if is_estimator(estimator):
        entry = encoder.encode(estimator)
    elif isinstance(estimator, BaseEstimator) and type(estimator).__module__.startswith(
        ("sklearn.", "svmfast.feature_selection")
    ):
        entry = ["skops", encoder.encode(np.frombuffer(pipelines.to_bytes(estimator), np.uint8))]
    else:
        raise TypeError(
            f"save(estimator, file) takes an svmfast estimator or a Pipeline, not {type(estimator)}"
        )
    description = json.dumps(entry, allow_nan=False).encode()
    checksum = hashlib.sha256()
    with replacing(file) as stream:
        sizes = _SIZES.pack(FORMAT, len(description))
        for part in (SIGNATURE, sizes, description, *encoder.buffers):
            checksum.update(part)
            stream.write(part)
        stream.write(checksum.digest())


def load(file: File) -> Any:
    """Load what `save` wrote. Unlike a pickle, the file cannot run code.

    Parameters
    ----------
    file : path or binary file

    Returns
    -------
    estimator

    Raises
    ------
    svmfast.io.FormatError
        If the file is of another kind, cut short, altered, or in a newer format.

    Examples
    --------
    >>> import io, svmfast
    >>> file = io.BytesIO()
    >>> svmfast.save(svmfast.SVR(C=3), file)
    >>> svmfast.load(io.BytesIO(file.getvalue()))
    SVR(C=3)
    """
    name = name_of(file)
    with reading(file) as stream:
        if stream.read(len(SIGNATURE)) != SIGNATURE:
            raise FormatError(
                f"{name} was not written by svmfast.save. "
                "For a LIBSVM model file, use svmfast.io.read_model"
            )
        content = memoryview(stream.read())
    if len(content) < _SIZES.size + _CHECKSUM_BYTES:
        raise FormatError(f"{name} is cut short")
    version, length = _SIZES.unpack_from(content)
    if version > FORMAT:
        raise FormatError(
            f"{name} is in format {version}, and this release of svmfast reads up to format "
            f"{FORMAT}. Upgrade svmfast"
        )
    checksum = hashlib.sha256(SIGNATURE)
    checksum.update(content[:-_CHECKSUM_BYTES])
    if checksum.digest() != content[-_CHECKSUM_BYTES:]:
        raise FormatError(f"{name} is cut short or altered: its checksum does not match")
    body = content[_SIZES.size : -_CHECKSUM_BYTES]
    decoder = Decoder(body[length:])
    try:
        match json.loads(bytes(body[:length])):
            case ["skops", archive]:
                estimator = pipelines.from_bytes(decoder.decode(archive).tobytes())
            case entry:
                estimator = decoder.decode(entry)
        if not isinstance(estimator, BaseEstimator) or decoder.unread:
            raise ValueError("it does not describe exactly one estimator")
    except _MALFORMED as error:
        raise FormatError(f"{name} cannot be loaded: {error}") from None
    return estimator
