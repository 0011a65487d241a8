"""The HDF5 layouts of weather radar composites, ODIM and KNMI, as datasets that follow the CF conventions."""

import re
from datetime import datetime
from typing import Any

import numpy as np

_MONTHS = ("JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC")
_ODIM_UNITS = {"RATE": "mm h-1", "ACRR": "mm", "DBZH": "dBZ", "DBZV": "dBZ", "TH": "dBZ", "TV": "dBZ", "HGHT": "km"}
_ODIM_QUALITY = "QIND"
_UNDETECTED_REFLECTIVITY = -32.0  # dBZ: the lowest value of ODIM's 8-bit encoding


def convert_radar_tree(tree: Any) -> Any | None:
    """The dataset of an xarray `DataTree`, or None if it has neither layout. Its values stay on disk."""
    if str(tree.attrs.get("Conventions", "")).startswith("ODIM_H5"):
        return _convert_odim(tree)
    return _convert_knmi(tree) if {"overview", "image1"} <= tree.children.keys() else None


def _get_attributes(node: Any, group: str) -> dict[str, Any]:
    return dict(node[group].attrs) if group in node.children else {}


def _build_field(array: Any, attributes: dict[str, Any], **packing: Any) -> Any:
    """`packing` is applied by `decode_packed_values`."""
    field = array.rename(dict(zip(array.dims, "yx", strict=True))).variable.copy(deep=False)
    field.attrs, field.encoding = attributes, {"packing": packing}
    return field


def decode_packed_values(values: np.ndarray, packing: dict[str, Any]) -> np.ndarray:
    decoded = (values * packing["gain"] + packing["offset"]).astype(np.float32)
    decoded[values == packing.get("undetect")] = packing.get("undetected_value", 0)
    decoded[np.isin(values, packing["nodata"])] = np.nan
    return decoded


def _convert_odim(tree: Any) -> Any:
    import xarray as xr

    root_what, where, fields = _get_attributes(tree, "what"), _get_attributes(tree, "where"), {}
    for dataset in (node for name, node in tree.children.items() if name.startswith("dataset")):
        where |= _get_attributes(dataset, "where")
        for data in (node for name, node in dataset.children.items() if re.fullmatch(r"data\d+", name)):
            what = root_what | _get_attributes(dataset, "what") | _get_attributes(data, "what")  # the innermost wins
            quantity = str(what.get("quantity", data.name))
            attributes = {"units": _ODIM_UNITS[quantity]} if quantity in _ODIM_UNITS else {}
            fields[f"{dataset.name}_{quantity}" if quantity in fields else quantity] = _build_field(
                data["data"],
                attributes | ({"standard_name": "quality_flag"} if quantity == _ODIM_QUALITY else {}),
                gain=what.get("gain", 1),
                offset=what.get("offset", 0),
                nodata=[what.get("nodata", np.nan)],
                undetect=what.get("undetect"),
                undetected_value=_UNDETECTED_REFLECTIVITY if _ODIM_UNITS.get(quantity) == "dBZ" else 0,
            )
    if str(root_what.get("object")) in ("PVOL", "SCAN"):
        raise ValueError("it holds polar sweeps, not a Cartesian image or composite")
    time = np.datetime64(datetime.strptime(f"{root_what['date']}{root_what['time']}", "%Y%m%d%H%M%S"), "ns")
    return xr.Dataset(fields, {"time": time}, where | {"source": str(root_what.get("source", ""))})


def _convert_knmi(tree: Any) -> Any:
    import xarray as xr

    image, geography = tree["image1"], _get_attributes(tree, "geographic")
    calibration, parameter = _get_attributes(image, "calibration"), str(image.attrs.get("image_geo_parameter", "image"))
    formula = re.fullmatch(r"GEO=(.+)\*PV\+?(.+)", str(calibration["calibration_formulas"]).replace(" ", ""))
    if not formula:
        raise ValueError(f"its calibration is {calibration['calibration_formulas']}, not GEO=gain*PV+offset")
    name, _, units = parameter.rstrip("]").partition("_[")
    markers = [calibration.get(f"calibration_{kind}", np.nan) for kind in ("missing_data", "out_of_image")]
    attributes = {"units": units.lower().replace("dbz", "dBZ")}
    field = _build_field(
        image["image_data"], attributes, gain=float(formula[1]), offset=float(formula[2]), nodata=markers
    )
    day, month, year, *clock = re.split("[-;:.]", tree["overview"].attrs["product_datetime_end"])[:6]
    time = np.datetime64(datetime(int(year), _MONTHS.index(month.upper()) + 1, int(day), *map(int, clock)), "ns")  # pyright: ignore
    dataset = xr.Dataset(
        {name.lower(): field}, {"time": time}, geography | _get_attributes(tree["geographic"], "map_projection")
    )
    for axis, offset_name in (("y", "geo_row_offset"), ("x", "geo_column_offset")):
        centres = (np.arange(dataset.sizes[axis]) + 0.5 + geography[offset_name]) * geography[f"geo_pixel_size_{axis}"]
        dataset.coords[axis] = axis, centres, {"units": "km"}
    return dataset
