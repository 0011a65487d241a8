"""A TIFF's own labels, and no-data markers."""

import numpy as np
import pytest
import tifffile
from footage import read_frames
from framecast.core.errors import UserError
from framecast.predict import predict_video
from helpers import generate_noise


def read_values(path):
    return np.stack([frame.pixels() for frame in read_frames(path, to_array=True)[1]])


@pytest.mark.parametrize("axes", ["TZYX", "ZTYX", "CTYX"])
def test_time_is_the_axis_labelled_t(directory, axes):
    values_TCHW = generate_noise(6, 3, 8, 10).astype(np.uint16)
    stored = values_TCHW if axes[0] == "T" else values_TCHW.swapaxes(0, 1)
    tifffile.imwrite(directory / "a.ome.tif", stored, photometric="minisblack", metadata={"axes": axes})
    assert np.array_equal(read_values(directory / "a.ome.tif"), np.moveaxis(values_TCHW, 1, 3))


def test_palette_indices_become_colours(directory):
    indices, colours = generate_noise(5, 8, 10), generate_noise(256, 3, seed=1)
    tifffile.imwrite(directory / "a.tif", indices, photometric="palette", colormap=colours.T * np.uint16(257))
    assert np.array_equal(read_values(directory / "a.tif"), colours[indices])


def test_white_is_zero_is_inverted(directory):
    tifffile.imwrite(directory / "a.tif", generate_noise(5, 8, 10), photometric="miniswhite")
    assert np.array_equal(read_values(directory / "a.tif")[..., 0], 255 - generate_noise(5, 8, 10))


def test_an_8_bit_no_data_value_becomes_nan(directory):
    scans = generate_noise(3, 8, 10) // 2
    scans[:, :2] = 255
    for index, scan in enumerate(scans):
        tifffile.imwrite(directory / f"{index}.tif", scan, extratags=[(42113, "s", 0, "255")])
    assert np.array_equal(read_values(directory)[..., 0], np.where(scans == 255, np.nan, scans), equal_nan=True)


@pytest.mark.parametrize(
    ("dtype", "marker", "printed"), [("f4", -9999, "-9999"), ("i2", -32768, "-32768"), ("f8", 1e20, r"1e\+20")]
)
@pytest.mark.parametrize("container", ["array", "images"])
def test_an_undeclared_no_data_marker_is_refused(directory, dtype, marker, printed, container):
    scans = generate_noise(3, 8, 10).astype(dtype)
    scans[1:, :2] = marker
    if container == "array":
        np.save(directory / "a.npy", scans)
    else:
        for index, scan in enumerate(scans):
            tifffile.imwrite(directory / f"{index}.tif", scan)
    with pytest.raises(UserError, match=f"contains {printed}, .*no-data marker"):
        read_values(directory)


def test_a_marker_value_within_the_data_is_data(directory):
    values = np.linspace(-9999, 500, 240).astype(np.float32).reshape(3, 8, 10, 1)
    np.save(directory / "a.npy", values)
    assert np.array_equal(read_values(directory), values)


@pytest.mark.parametrize("axes", ["ZYX", "CYX"])
def test_depth_or_channels_are_time_only_on_request(directory, tmp_path, axes):
    values_THW = generate_noise(6, 8, 10).astype(np.uint16)
    tifffile.imwrite(directory / "a.tif", values_THW, imagej=True, metadata={"axes": axes})
    with pytest.raises(UserError, match=f"labelled {axes}.*--axes THW"):
        read_values(directory / "a.tif")
    predict_video(directory / "a.tif", tmp_path / "out.npy", rate=2, axes="THW")
    assert np.array_equal(np.load(tmp_path / "out.npy")[::2], values_THW)


def test_numbered_depth_stacks_are_one_frame_each(directory):
    values_TZYX = generate_noise(4, 3, 8, 10).astype(np.uint16)
    for time, values_ZYX in enumerate(values_TZYX):
        tifffile.imwrite(directory / f"t{time:03}.tif", values_ZYX, imagej=True, metadata={"axes": "ZYX"})
    assert np.array_equal(read_values(directory), np.moveaxis(values_TZYX, 1, 3))
