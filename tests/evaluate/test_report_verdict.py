"""The report's summary sentences, and its table on a narrow screen."""

import pytest
from framecast.evaluate import evaluate_model
from framecast.evaluate.tables import describe_winners
from helpers import generate_pan, write_segments


def test_describe_winners_covers_every_metric_with_scores():
    methods = {
        "model": {"psnr": {"mean": 31}, "ssim": {"mean": 0.8}, "lpips": {"mean": 0.3}, "fvd": {"unavailable": "why"}},
        "flow": {"psnr": {"mean": 30}, "ssim": {"mean": 0.9}, "lpips": {"mean": 0.1}, "fvd": {"unavailable": "why"}},
    }
    assert describe_winners(methods, ["psnr", "fvd", "ssim", "lpips"]) == (
        "On PSNR, the model wins, 1.00 dB ahead of flow. On SSIM, flow wins, 0.100 ahead of the model. "
        "On LPIPS, flow wins, 0.200 ahead of the model."
    )


@pytest.mark.slow
@pytest.mark.parametrize("metrics", [["psnr", "ssim", "mse", "mae"], ["psnr", "ssim", "mse", "mae", "crps", "lms"]])
def test_scores_align_with_their_headings_on_a_narrow_screen(tmp_path, page, metrics):
    shards = write_segments(tmp_path / "shards", [generate_pan(3, 16, 16, 1), generate_pan(3, 16, 16, 1) // 2])
    evaluate_model(lambda context, *_: context[:1], shards, "interpolate-1-1-1", metrics=metrics, out=tmp_path / "out")
    page.set_viewport_size({"width": 360, "height": 800})
    page.goto((tmp_path / "out/report.html").as_uri())
    script = "rows => rows.map(row => [...row.cells].map(cell => cell.getBoundingClientRect().toJSON()))"
    (_, *headings), *rows = page.locator("#scores tr").evaluate_all(script)
    for name, *scores in rows:
        assert [score["left"] for score in scores] == [heading["left"] for heading in headings]
        assert {score["top"] for score in scores[:4]} == {name["bottom"]}
    assert len(rows) == 5 and page.evaluate("document.documentElement.scrollWidth") == 360
