"""CSI and FSS."""

import numpy as np
import pytest
from framecast.core.errors import UserError
from framecast.core.storage import resolve_location
from framecast.evaluate.files import score_videos
from framecast.evaluate.settings import MetricSettings
from framecast.evaluate.thresholds import count_events, summarise_events


def test_counts_are_pooled_over_clips_and_exclude_missing_pixels():
    true = np.array([1, 1, 0, 0, np.nan]).reshape(1, 1, 5, 1)
    predictions = [np.array(values, float).reshape(1, *true.shape) for values in ([1, 0, 1, 0, 1], [1, 1, 0, 0, 1])]
    clips = [count_events("csi", samples, true, np.array([[0.5], [2]]), 1) for samples in predictions]
    summary = summarise_events(clips, [0.5, 2])
    assert summary["mean"] == 3 / 5 and [entry["per_frame"] for entry in summary["thresholds"]] == [[3 / 5], [None]]


@pytest.mark.parametrize(("window_side", "expected"), [(1, 0), (3, 2 / 3), (5, 4 / 5)])
def test_fss_forgives_a_displacement_within_its_window(window_side, expected):
    true = np.zeros((1, 12, 12, 1))
    true[0, 5, 5] = 1
    counts = count_events("fss", np.roll(true, 1, 2)[None], true, np.array([[0.5]]), window_side)
    assert summarise_events([counts], [0.5])["mean"] == pytest.approx(expected)


def test_thresholds_are_in_the_datas_units_and_reach_the_report(tmp_path):
    true = np.tile(np.arange(-4, 12, dtype=np.float32), (2, 16, 1))
    np.save(tmp_path / "true.npy", true)
    np.save(tmp_path / "predicted.npy", true - np.float32([1, 2])[:, None, None])
    arguments = str(tmp_path / "predicted.npy"), str(tmp_path / "true.npy"), resolve_location(str(tmp_path / "out"))
    with pytest.raises(UserError, match="--threshold"):
        score_videos(*arguments, MetricSettings(metrics=["csi"]), None, None)
    results = score_videos(*arguments, MetricSettings(metrics=["csi", "fss"], thresholds=[-1, 8]), None, None)
    entries = results["tasks"]["score"]["model"]["csi"]["thresholds"]
    assert [entry["per_frame"] for entry in entries] == [[12 / 13, 11 / 13], [3 / 4, 2 / 4]]
    report = (tmp_path / "out/report.html").read_text()
    assert "CSI at 8: model 0.625" in report and "FSS at -1 (higher" in report and 'class="maps"' in report
