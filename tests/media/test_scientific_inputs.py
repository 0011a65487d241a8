"""Recordings as instruments save them: coded GIFs, no-data markers, several stacks, and many slices."""

import numpy as np
import pytest
import tifffile
from framecast.core.errors import UserError
from framecast.predict import predict_video
from helpers import generate_pan
from PIL import Image

CODES = generate_pan(6, 24, 32, 1)[..., 0] // 2


def predict_array(video, tmp_path, **options):
    return np.load(predict_video(video, tmp_path / "out.npy", **options or {"rate": 2}).outputs[0])


def write_scans(directory, frames, palette=None):
    for minute, frame in enumerate(frames, 57):
        image = Image.fromarray(frame)
        if palette is not None:
            image.putpalette(palette.astype(np.uint8).tobytes())
        image.save(directory / f"AQC15135{15 + minute // 60}{minute % 60:02}F_00005.801.gif", optimize=palette is None)
    return directory


def test_grey_gif_scans_are_frames(directory, tmp_path):
    assert np.array_equal(predict_array(write_scans(directory, CODES), tmp_path)[::2], CODES)


@pytest.mark.parametrize(("nodata", "last_colour"), [(None, 0), (255, (255, 0, 0))])
def test_coded_gif_scans_give_a_forecast_in_their_codes(directory, tmp_path, nodata, last_colour):
    codes, ramp = CODES.copy(), np.stack([np.full(256, 255), *[np.arange(256)[::-1]] * 2], 1)
    codes[:, :4], ramp[255] = 255, last_colour
    output = predict_array(
        write_scans(directory, codes, ramp), tmp_path, model="shipped:radar", future=2, nodata=nodata
    )
    assert output.dtype == np.uint8 and np.array_equal(output[:6], codes) and len(output) == 8
    assert (output[6:, :4] == 255).all() and output[6:, 4:].max() <= CODES.max()


def test_a_marker_is_rejected_until_it_is_named(tmp_path):
    frames = CODES.astype(np.int16)
    frames[:, :4] = -9999
    np.save(tmp_path / "in.npy", frames)
    with pytest.raises(UserError, match="--nodata=-9999"):
        predict_array(tmp_path / "in.npy", tmp_path)
    output = predict_array(tmp_path / "in.npy", tmp_path, future=2, nodata=-9999)
    assert output.dtype == np.int16 and (output[:, :4] == -9999).all() and output[:, 4:].min() >= 0


def test_fmis_geotiff_labels_are_applied(directory, tmp_path):
    items = "".join(
        f"&amp;lt;Item name=&amp;quot;{name}&amp;quot;&amp;gt;{value}&amp;lt;/Item&amp;gt;"
        for name, value in [("Gain", 0.5), ("Offset", -32), ("Nodata", 255)]
    )
    for index, frame in enumerate(np.pad(CODES, ((0, 0), (0, 2), (0, 0)), constant_values=255)):
        tifffile.imwrite(directory / f"20160928150{index}.tif", frame, extratags=[(42112, "s", 0, items, True)])
    output = predict_array(directory, tmp_path)
    assert np.array_equal(output[::2, :-2], CODES / 2 - 32) and np.isnan(output[:, -2:]).all()


def test_numbered_stacks_are_one_recording(directory, tmp_path):
    frames = np.concatenate([CODES, CODES[::-1]]).astype(np.uint16)
    for number, part in zip((9, 10), np.split(frames, 2), strict=True):
        tifffile.imwrite(directory / f"rec_{number}.tif", part)
    assert np.array_equal(predict_array(directory, tmp_path)[::2], frames)
    (directory / "rec_10.tif").rename(directory / "rec_12.tif")
    with pytest.raises(UserError, match="holds 2 videos"):
        predict_video(directory, tmp_path / "other.npy", rate=2)


def test_slices_in_names_are_channels(directory, tmp_path):
    frames = np.stack([CODES + depth for depth in range(3)], -1)
    for time, depth in np.ndindex(6, 3):
        tifffile.imwrite(directory / f"img_t{time:03}_z{depth + 9}.tif", frames[time, ..., depth])
    assert np.array_equal(predict_array(directory, tmp_path)[::2], frames)


def test_a_deep_stack_is_predicted_slice_by_slice(tmp_path):
    frames_TZYX = np.stack([CODES[:2].astype(np.uint16) * 2] * 20, 1)
    tifffile.imwrite(tmp_path / "in.tif", frames_TZYX, imagej=True, metadata={"axes": "TZYX"})
    output = predict_array(tmp_path / "in.tif", tmp_path)
    assert output.shape == (4, 24, 32, 20) and np.array_equal(output[::2], frames_TZYX.transpose(0, 2, 3, 1))
    assert (output[1] == output[1, ..., :1]).all() and (output[1] != output[0]).any()
