"""NetCDF, HDF5 and Zarr, from the input's files to a `.nc` forecast."""

import netCDF4
import numpy as np
import pytest
import xarray as xr
from framecast.core.errors import UserError
from framecast.models import load
from framecast.predict import predict_video
from helpers import generate_pan

RAIN = (generate_pan(5, 24, 32, 1)[..., 0] // 4).astype(np.float32) / 4
RAIN[:, :3] = np.nan
TIMES = np.datetime64("2020-06-01T23:50", "ns") + np.arange(8) * np.timedelta64(5, "m")
MODEL = "shipped:radar"


def build_dataset():
    coordinates = {"time": TIMES[:5], "y": np.arange(24.0), "x": ("x", np.arange(32.0), {"units": "km"})}
    rain = ("time", "y", "x"), RAIN, {"units": "mm h-1", "grid_mapping": "crs"}
    dataset = xr.Dataset({"rain": rain, "crs": ((), 0, {"name": "laea"})}, coordinates, {"title": "Scans"})
    return dataset.assign_coords(lat=(("y", "x"), np.ones((24, 32))))


def write_groups(path, groups):
    with netCDF4.Dataset(path, "w") as file:
        for name, attributes in groups.items():
            group = file.createGroup(name) if name else file
            for key, value in attributes.items():
                if isinstance(value, np.ndarray):
                    dimensions = [
                        group.createDimension(f"phony_dim_{axis}", side) for axis, side in enumerate(value.shape)
                    ]
                    group.createVariable(key, value.dtype, dimensions, fill_value=False)[:] = value
                else:
                    group.setncattr(key, value)


def write_odim(path, frame, time):
    codes = np.where(np.isnan(frame), 255, np.where(frame == 0, 254, 4 * np.nan_to_num(frame) + 8)).astype(np.uint8)
    what = {"quantity": "RATE", "gain": 0.25, "offset": -2.0, "nodata": 255.0, "undetect": 254.0}
    groups = {"": {"Conventions": "ODIM_H5/V2_2"}, "what": {"date": f"{time:%Y%m%d}", "time": f"{time:%H%M%S}"}}
    groups |= {"dataset1/what": what, "dataset1/data1": {"data": codes}}
    write_groups(path, groups | {"dataset2/data1": {"data": codes}, "dataset2/data1/what": {"quantity": "QIND"}})


def write_knmi(path, frame, time):
    image = {"image_geo_parameter": "RAIN_[MM]", "image_data": np.nan_to_num(4 * frame, nan=65535).astype(np.uint16)}
    calibration = {"calibration_formulas": "GEO=0.25*PV+0.0", "calibration_missing_data": 65535}
    geography = {"geo_row_offset": 9.0, "geo_column_offset": 0.0, "geo_pixel_size_x": 1.0, "geo_pixel_size_y": -1.0}
    overview = {"product_datetime_end": f"{time:%d}-JUN-{time:%Y;%H:%M:%S}.000"}
    groups = {"image1": image, "image1/calibration": calibration, "geographic": geography, "overview": overview}
    write_groups(path, groups)


def write_input(form, directory):
    dataset = build_dataset()
    if form == "packed":
        dataset.to_netcdf(
            directory / "a.nc", encoding={"rain": {"dtype": "i2", "scale_factor": 0.25, "_FillValue": -1}}
        )
    elif form.startswith("zarr"):
        dataset.to_zarr(directory / "a.zarr", zarr_format=int(form[-1]), consolidated=False)
    for index, time in enumerate(TIMES[:5].astype("M8[s]").tolist()):
        name = f"scan{(7 * index) % 5}"  # the times inside the files decide the order
        if form == "scans":
            dataset.isel(time=index).to_netcdf(directory / f"{name}.nc")
        elif form == "named":
            dataset.isel(time=index, drop=True).to_netcdf(directory / f"rain_{time:%Y%m%d%H%M}.nc")
        elif form in ("odim", "knmi"):
            {"odim": write_odim, "knmi": write_knmi}[form](directory / f"{name}.h5", RAIN[index], time)
    return directory / "a.zarr" if form == "zarr3" else directory


@pytest.fixture(scope="module")
def expected_forecast():
    return load(MODEL, "cpu").predict(RAIN[..., None], range(5), [5, 6], samples=2)[..., 0]


@pytest.mark.parametrize("form", ["packed", "zarr2", "zarr3", "scans", "named", "odim", "knmi"])
def test_every_form_gives_the_same_forecast_and_times(form, directory, tmp_path, expected_forecast):
    predict_video(
        write_input(form, directory), tmp_path / "out.nc", model=MODEL, future=2, samples=2, precision="float32"
    )
    output = xr.load_dataset(tmp_path / "out.nc")
    rain = output["RATE" if form == "odim" else "rain"]
    assert rain.dims == ("member", "time", "y", "x") and np.array_equal(output.time, TIMES[:7]) and rain.units
    np.testing.assert_array_equal(rain[1, :5], RAIN)
    np.testing.assert_allclose(rain[:, 5:], expected_forecast, atol=1e-3)
    if form not in ("odim", "knmi"):
        assert (output.title, output.crs.attrs["name"], output.x.units) == (
            "Scans",
            "laea",
            "km",
        ) and "lat" in rain.coords


def test_a_missing_scan_and_the_past_get_their_real_times(tmp_path):
    build_dataset().isel(time=[0, 1, 3, 4]).transpose("x", "time", "y").to_netcdf(tmp_path / "a.nc")
    for name, options, times in [
        ("fill", {"fill": "holes"}, TIMES[:5]),
        ("past", {"past": 1}, [TIMES[0] - (TIMES[1] - TIMES[0]), *TIMES[[0, 1, 3, 4]]]),
    ]:
        predict_video(tmp_path / "a.nc", tmp_path / f"{name}.nc", **options)
        rain = xr.load_dataset(tmp_path / f"{name}.nc").rain
        assert rain.dims == ("member", "x", "time", "y") and np.array_equal(rain.time, times)
        np.testing.assert_array_equal(rain[0, :, -1].T, RAIN[4])


def test_several_variables_need_a_choice(tmp_path):
    build_dataset().assign(snow=lambda dataset: dataset.rain + 1).to_netcdf(tmp_path / "a.nc")
    for variable, message in [(None, "several variables: rain, snow.*--variable"), ("hail", "no variable hail")]:
        with pytest.raises(UserError, match=message):
            predict_video(tmp_path / "a.nc", tmp_path / "out.npy", rate=2, variable=variable)
    predict_video(tmp_path / "a.nc", tmp_path / "out.npy", rate=2, variable="snow")
    np.testing.assert_array_equal(np.load(tmp_path / "out.npy")[::2], RAIN + 1)


def test_a_damaged_scan_is_a_named_gap(directory, tmp_path):
    (write_input("scans", directory) / "scan4.nc").write_bytes(b"CDF")
    result = predict_video(directory, tmp_path / "out.npy", fill="holes")
    assert result.new_frames == 1 and any("scan4.nc cannot be used" in note for note in result.notes)


@pytest.mark.parametrize("target_times", [[5, 6], TIMES[5:7], ["2020-06-02T00:15", "2020-06-02T00:20"]], ids=str)
def test_a_data_array_gives_a_data_array(target_times, expected_forecast):
    rain = build_dataset().rain.transpose("y", "x", "time")
    forecast = load(MODEL, "cpu").predict(rain, target_times=target_times, samples=2)
    assert forecast.dims == ("member", *rain.dims) and forecast.attrs == rain.attrs and "lat" in forecast.coords
    assert np.array_equal(forecast.time, TIMES[5:7])
    np.testing.assert_array_equal(forecast.transpose("member", "time", ...), expected_forecast)


@pytest.mark.slow
@pytest.mark.usefixtures("cluster")
def test_scans_become_shards(directory, store):
    write_input("odim", directory)
    [name] = (stored := store(size="native", color="native", test="*")).sources("test")
    np.testing.assert_array_equal(stored.frames(name)[..., 0], RAIN)
