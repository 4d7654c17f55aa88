"""Opens what is read, and replaces what is written in one step."""

import bz2
import errno
import gzip
import io
import lzma
import os
import shutil
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import IO, Any

type File = str | os.PathLike[str] | IO[bytes]
"""A path, or a file that is open in binary mode."""

SIGNATURE = b"\x89SVMFAST"  # starts a file of `svmfast.save`
_COMPRESSORS = {".gz": gzip, ".bz2": bz2, ".xz": lzma}
_SLICE_BYTES = 2**17  # xz compresses this much in about 50 ms


class FormatError(ValueError):
    """A file does not hold what it should. The message names the file, the place and the cause."""


def name_of(file: File) -> str:
    """What messages call a file."""
    if isinstance(file, str | os.PathLike):
        return os.fspath(file)
    return str(getattr(file, "name", "<stream>"))


def _compressor(path: str | os.PathLike[str]) -> Any:
    return _COMPRESSORS.get(os.path.splitext(path)[1].lower())


class _Members(io.RawIOBase):
    """Decompresses every member of a file. `bz2.open` and `lzma.open` stop at a damaged one."""

    def __init__(self, compressor: Any, stream: IO[bytes]) -> None:
        self.stream, self.padding = stream, b"\0" if compressor is lzma else b""
        self.kind: Any = lzma.LZMADecompressor if compressor is lzma else bz2.BZ2Decompressor
        self.member = self.kind()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        plain = b""
        while not plain:
            packed = b""
            if self.member.eof:
                packed = self.member.unused_data
                while not (packed := packed.lstrip(self.padding)):
                    if not (packed := self.stream.read(_SLICE_BYTES)):
                        return 0
                self.member = self.kind()
            elif self.member.needs_input and not (packed := self.stream.read(_SLICE_BYTES)):
                raise EOFError("it is cut short")
            plain = self.member.decompress(packed, len(buffer))
        buffer[: len(plain)] = plain
        return len(plain)


class _Slices(io.RawIOBase):
    """Writes a slice at a time. The buffer in front looks for Ctrl-C, and resumes short writes."""

    def __init__(self, stream: Any) -> None:
        self.stream = stream

    def writable(self) -> bool:
        return True

    def write(self, content: Any) -> int | None:
        return self.stream.write(content[:_SLICE_BYTES])


@contextmanager
def reading(file: File) -> Iterator[IO[bytes]]:
    """Yield the file's bytes, decompressed if its extension says so."""
    if not isinstance(file, str | os.PathLike):
        if not hasattr(file, "read") or not isinstance(file.read(0), bytes):
            raise TypeError(f"Expected a path or a file opened with 'rb', not {type(file)}")
        yield file
        return
    compressor = _compressor(file)
    with open(file, "rb") as stream:
        if not compressor:
            yield stream
            return
        try:
            kind: Any = gzip.open if compressor is gzip else partial(_Members, compressor)
            with io.BufferedReader(kind(stream), _SLICE_BYTES) as plain:
                yield plain
        except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
            raise FormatError(f"{name_of(file)} cannot be decompressed: {error}") from None


@contextmanager
def replacing(file: File) -> Iterator[IO[bytes]]:
    """Yield a stream whose bytes replace the file if the block ends well, and only then.

    An unwritable path fails on entry. Pipes, devices and open files are written directly.
    """
    with ExitStack() as stack:
        stream: Any = file
        compressor = None
        if isinstance(file, str | os.PathLike):
            stream = stack.enter_context(_open_for_writing(os.fspath(file)))
            if compressor := _compressor(file):
                stream = stack.enter_context(compressor.open(stream, "wb"))
        if compressor or isinstance(stream, io.RawIOBase):  # as standard output is under python -u
            stream = stack.enter_context(io.BufferedWriter(_Slices(stream)))
        yield stream
        if isinstance(stream, io.BufferedWriter):  # or only a later write would find the disk full
            stream.flush()


def check_writable(file: File) -> None:
    """Fail now if `replacing` would, so that long work need not keep a draft open."""
    if isinstance(file, str | os.PathLike) and not _is_stream(path := os.fspath(file)):
        with _draft_for(path):
            pass


def _is_stream(path: str) -> bool:
    # /dev/stdout may lead to a regular file, which the shell holds open.
    is_special = os.path.exists(path) and not (os.path.isfile(path) or os.path.isdir(path))
    return is_special or path.startswith(("/dev/std", "/dev/fd/"))


@contextmanager
def _open_for_writing(path: str) -> Iterator[IO[bytes]]:
    if _is_stream(path):
        with open(path, "wb") as stream:
            yield stream
        return
    with _draft_for(path) as draft:
        yield draft
        draft.flush()
        os.fsync(draft.fileno())
        draft.close()
        os.replace(draft.name, os.path.realpath(path))


@contextmanager
def _draft_for(path: str) -> Iterator[IO[bytes]]:
    """A new file beside the path's target and with its permissions, removed unless it is moved."""
    exists = os.path.exists(path)
    if os.path.isdir(path) or not os.path.basename(path):
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), path)
    if exists and not os.access(path, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), path)
    target = os.path.realpath(path)
    draft = os.path.join(os.path.dirname(target), f".svmfast-{os.urandom(8).hex()}.tmp")
    try:
        with open(draft, "xb") as stream:
            if exists:
                shutil.copymode(target, draft)
            yield stream
    except OSError as error:
        if error.filename == draft:
            raise OSError(error.errno, error.strerror, path) from None
        raise
    finally:
        with suppress(OSError):
            os.unlink(draft)
