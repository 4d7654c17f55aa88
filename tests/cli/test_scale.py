from pathlib import Path

import pytest
from libsvm_tools import libsvm, write_problem

from svmfast.cli import scale

RANGES = "y\n0 1\n0 10\nx\n-1 1\n1 0 4\n3 -2 2\n"


def lines(text):
    return [(float(label), features) for label, *features in map(str.split, text.splitlines())]


@pytest.mark.parametrize("flags", ["", "-l 0", "-l -25e-1 -u -.5 -y -1 1"])
def test_results_and_ranges_are_those_of_svm_scale(command, flags, monkeypatch):
    monkeypatch.setattr(scale, "_BLOCK_ENTRIES", 64)
    write_problem(regression=True)
    expected = libsvm("scale", *flags.split(), "-s", "theirs", "train")
    assert lines(command(f"scale {flags} -s ours train").out) == lines(expected)
    assert Path("ours").read_text() == Path("theirs").read_text()
    expected = libsvm("scale", "-r", "ours", "test")
    assert lines(command("scale test -r theirs").out) == lines(expected)


def test_missing_entries_are_zeros_and_constant_features_go(command):
    Path("data").write_text("1 1:4 2:5 2000000000:3\n2 1:1 2:5\n3 2:5\n")
    assert command("scale -l 0 data").out == "1 1:1 2000000000:1\n2 1:0.25\n3\n"
    Path("data").write_text("1 1:4\n2 1:4\n")
    assert command("scale data").out == "1\n2\n"


@pytest.mark.parametrize(
    "text", [RANGES, RANGES[:-1], "\ufeff" + RANGES.replace("\n", " \r\n\r\n")]
)
def test_saved_ranges_extrapolate_and_leave_out_new_features(command, text):
    Path("ranges").write_bytes(text.encode())
    Path("data").write_text("5 1:8 2:7\n20 3:1\n")
    printed = command("scale -r ranges data")
    assert printed.out == "0.5 1:3\n2 1:-1 3:0.5\n"
    assert "index 2" in printed.err


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (RANGES[:6], "cut short"),
        (RANGES[:-3], "line 7: expected 'index least greatest'"),
        (RANGES + "1 0 1\n", "two ranges for index 1"),
        (RANGES + "2 1 0\n", "backwards"),
        ("1 1:2\n", "line 1: expected 'x'"),
    ],
)
def test_a_faulty_range_file_is_explained(command, text, message):
    write_problem()
    Path("ranges").write_text(text)
    assert message in command("scale -r ranges train", status=1).err


@pytest.mark.parametrize("flags", ["-l 1", "-y 1 0", "-s a -r b", "-s train", "-o train"])
def test_options_that_contradict_are_refused(command, flags):
    write_problem()
    assert command(f"scale {flags} train", status=2).out == ""
