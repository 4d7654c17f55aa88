"""The measuring and reporting code tells the truth."""

import sys

import pytest
from contenders import SKLEARN, Workload
from measure import Result, measure, show_ratio, speed_up
from publish import BEGIN, END, Row, write_page
from sources import clusters


def test_ratio_is_against_the_fastest_peer_and_marks_bounds():
    ours, stopped = Result({"fit": 2}), Result({"fit": 10}, timed_out="fit")
    assert show_ratio(speed_up(ours, [stopped, Result({"fit": 1})], "fit")) == "0.50x"
    assert show_ratio(speed_up(ours, [stopped], "fit")) == "> 5.0x"
    assert show_ratio(speed_up(stopped, [ours], "fit")) == "< 0.20x"
    assert speed_up(stopped, [stopped], "fit") is None


def test_fit_that_overruns_is_stopped_and_shown_as_a_bound():
    slow = Workload("slow", clusters, 50_000)
    assert measure(SKLEARN, slow, slow.load(), timeout=0.1).show("fit") == "> 100 ms"


def test_error_in_a_fit_is_reported():
    workload = Workload("bad", clusters, 100, parameters={"C": -1})
    result = measure(SKLEARN, workload, workload.load(), timeout=10)
    assert result.show("fit") == "failed"
    assert "'C'" in result.error


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux reports the peak")
def test_memory_counts_the_copy_that_a_fit_makes():
    workload = Workload("copy", lambda n: clusters(n, 100), 20_000, "LinearSVC")
    data = workload.load()
    memory = measure(SKLEARN, workload, data, timeout=60).facts["memory_mb"]
    assert memory == pytest.approx(2 * data.megabytes, rel=0.25)  # LIBLINEAR: 16 bytes a value


def test_page_keeps_its_prose_and_its_losing_rows(tmp_path):
    page = tmp_path / "benchmarks.md"
    page.write_text(f"Before\n{BEGIN}\nstale\n{END}\nAfter\n", encoding="utf-8")
    results = {"svmfast": Result({"fit": 2}), "scikit-learn": Result({"fit": 1})}
    write_page(page, [Row(Workload("lost", clusters), (100, 2), results)])
    text = page.read_text(encoding="utf-8")
    assert text.startswith(f"Before\n{BEGIN}\n") and text.endswith(f"{END}\nAfter\n")
    assert "stale" not in text and "| 0.50x |" in text
    assert page.with_suffix(".png").exists()
