"""Logs, statistics, schedules and returns."""

import csv

import numpy as np
import pytest
from numpy.testing import assert_allclose

from xrl.utils import CSVLogger, get_gpu_count, rl_utils, scheduler, time_stat, window_stat


def test_gae_matches_a_worked_case():
    # Deltas: 1 + .9 * 1 - .5 = 1.4; 0 + .9 * 2 - 1 = .8; 2 + .9 * 3 - 2 = 2.7. gamma * lam = .45.
    expected = [1.4 + 0.45 * 0.8 + 0.2025 * 2.7, 0.8 + 0.45 * 2.7, 2.7]
    assert_allclose(rl_utils.calc_gae([1, 0, 2], [0.5, 1, 2], 3, 0.9, 0.5), expected)
    assert_allclose(rl_utils.calc_gae([1, 0, 2], [[0.5], [1], [2]], [3], 0.9, 0.5), expected)
    with pytest.raises(ValueError, match="values has"):
        rl_utils.calc_gae([1, 0, 2], [1], 3, 0.9, 0.5)


def test_discounted_sums_of_integer_rewards_keep_their_fractions():
    assert rl_utils.calc_discount_sum_rewards([1, 2, 3], 0.5).tolist() == [2.75, 3.5, 3]


def test_schedules():
    pieces = scheduler.PiecewiseScheduler([(2, 0.1), (3, 0.2), (5, 0.3), (7, 0.4)])
    assert [pieces.step(n) for n in (1, 1, 1, 9, 1)] == [0.1, 0.1, 0.2, 0.4, 0.4]
    line = scheduler.LinearDecayScheduler(8, 4)
    assert [line.step(), line.step(2), line.step(5)] == [6, 2, 0]
    with pytest.raises(ValueError, match="rising"):
        scheduler.PiecewiseScheduler([(2, 0.1), (2, 0.2)])


def test_window_and_time_statistics(monkeypatch):
    window, timer = window_stat.WindowStat(2), time_stat.TimeStat(2)
    assert {window.mean, window.min, window.max, timer.mean} == {None}
    monkeypatch.setattr(time_stat, "perf_counter", iter([0, 9, 10, 11, 20, 23]).__next__)
    for value in 9, 1, 3:
        with timer:
            window.add(value)
    assert (window.mean, window.min, window.max) == (timer.mean, timer.min, timer.max) == (2, 1, 3)


@pytest.mark.parametrize(("visible", "count"), [("", 0), ("-1", 0), ("0,2", 2)])
def test_gpu_count_follows_the_visible_devices(monkeypatch, visible, count):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert get_gpu_count() == count


def test_csv_keeps_text_as_text_and_numbers_as_numbers(tmp_path):
    path = tmp_path / "new" / "log.csv"
    log = CSVLogger(path)
    log.log_dict({"=key": "=1+1", "n": -1})
    log.log_dict({"n": np.float32(-0.1), "=key": 'é, "b"\nc'})
    log.log_dict({"=key": " @SUM(A1)", "n": np.array(-2.5)})
    with pytest.raises(ValueError, match="other"):
        log.log_dict({"other": 1})
    with path.open(newline="", encoding="utf-8") as file:
        rows = list(csv.reader(file))
    log.close()
    assert rows == [
        ["'=key", "n"],
        ["'=1+1", "-1"],
        ['é, "b"\nc', "-0.1"],
        ["' @SUM(A1)", "-2.5"],
    ]


def test_names_load_lazily_and_without_extras(box):
    result = box.script("""
        import sys
        sys.modules["torch"] = sys.modules["tensorboard"] = None
        from xrl.utils import get_free_tcp_port, logger
        print("numpy" in sys.modules)
        from xrl.utils import *
        from xrl.env import *
        try:
            summary.add_scalar("loss", 1, 1)
        except ModuleNotFoundError as error:
            print(error)
    """)
    assert result.stdout.startswith("False\nSummaries need TensorBoard")
    assert result.stdout.endswith("Run: pip install 'tensorboard>=2.16'\n")
    assert not (box.project / "train_log").exists()


def test_log_and_summaries_share_a_folder_and_delete_nothing(box):
    log = box.write("kept/log.log", "earlier\n")
    result = box.script("""
        from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
        from xrl.utils import logger, summary, tensorboard

        assert logger.get_dir() is None
        summary.add_scalar("loss", 0.5, 7)
        assert logger.get_dir() == logger.auto_set_dir("d") == "train_log/main"
        logger.set_dir("kept")
        tensorboard.add_histogram("weights", [1, 2, 2, float("nan")], 8)
        logger.set_level(logger.INFO)
        logger.debug("hidden")
        logger.info("step %d", 3)
        [scalar] = EventAccumulator("train_log/main").Reload().Scalars("loss")
        [event] = EventAccumulator("kept").Reload().Histograms("weights")
        assert (scalar.step, scalar.value) == (7, 0.5)
        assert (event.step, event.histogram_value.sum) == (8, 5)
        assert sum(event.histogram_value.bucket) == 3
        summary.close()
    """)
    assert result.stdout.endswith("INFO main.py:12] step 3\n")
    assert log.read_text() == "earlier\n" + result.stdout
