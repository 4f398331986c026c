"""The fast path gives what xarray gives, bit for bit, and never another file's header."""

import netCDF4
import numpy as np
import pytest
import xarray as xr

from rainmap.core.netcdf import GridVariable, NetcdfReader, XarrayVariables

STORED = np.random.default_rng(0).integers(-100, 100, (9, 6, 6))


def write(path, dtype="f4", dims=("time", "lat", "lon"), west=0, attributes=None, **options):
    attributes = dict(attributes or {})
    with netCDF4.Dataset(path, "w", format=options.pop("format", "NETCDF4")) as file:
        for name, values in (("time", range(9)), ("lat", range(6)), ("lon", range(west, west + 6))):
            file.createDimension(name, len(values))
            file.createVariable(name, "f8", name)[:] = values
        file["time"].units = "hours since 2020-07-01"
        fill = attributes.pop("_FillValue", None)
        variable = file.createVariable("v", dtype, dims, fill_value=fill, **options)
        variable.set_auto_maskandscale(False)
        variable[:] = STORED.astype(dtype)
        variable.setncatts(attributes | {"long_name": ""})
    return str(path)


def parse(dataset):
    return GridVariable.of(dataset, "v", ["time"])


def read(reader, path, positions=range(9)):
    with reader.open(path) as (field, variables):
        return field.read(variables, positions, slice(0, 6), slice(0, 6)), type(variables)


def by_xarray(path):
    with xr.open_dataset(path) as dataset:
        return dataset["v"].transpose("time", "lat", "lon").to_numpy()[:, ::-1].astype("f4")


@pytest.mark.filterwarnings("ignore:variable 'v' has")
@pytest.mark.parametrize("dtype", ["i1", "i2", "i4", "f4", "f8"])
def test_unpacking_matches_xarray(tmp_path, dtype):
    reader, fill = NetcdfReader(parse), np.array(STORED[0, 0, 0] % 50 - 50, dtype)
    packings = [
        {},
        {"_FillValue": fill, "missing_value": np.array([3, 4], dtype)},
        {"scale_factor": np.float32(0.013), "add_offset": np.float32(251.7)},
        {"scale_factor": np.float32(0.013), "add_offset": np.float32(251.7), "_FillValue": fill},
        {"scale_factor": np.float32(0.013), "add_offset": 251.7, "_FillValue": fill},
        {"scale_factor": -0.013},
        {"add_offset": np.float32(75), "_FillValue": fill},
        {"_Unsigned": "true", "_FillValue": fill, "scale_factor": np.float32(0.3)},
    ]
    for number, packing in enumerate(packings):
        path = write(tmp_path / f"{number}.nc", dtype, attributes=packing, zlib=True)
        values, kind = read(reader, path)
        assert kind is not XarrayVariables
        assert np.array_equal(values, by_xarray(path), equal_nan=True), packing


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"zlib": True, "shuffle": False, "chunksizes": (2, 4, 5)},
        {"zlib": True, "fletcher32": True},
        {"dtype": ">f4", "endian": "big", "zlib": True},
        {"compression": "zstd"},
        {"format": "NETCDF3_CLASSIC"},
    ],
)
@pytest.mark.parametrize("positions", [range(9), [0, 2, 4], [0, 4, 8], [5, 1, 1, 2, 7]])
def test_any_storage_and_any_times(tmp_path, options, positions):
    values, _ = read(NetcdfReader(parse), write(tmp_path / "a.nc", **options), positions)
    assert np.array_equal(values, STORED[list(positions), ::-1])


def test_a_header_is_parsed_once_for_each_kind_of_file(tmp_path):
    parsed = []
    reader = NetcdfReader(lambda dataset: parsed.append(1) or parse(dataset))
    kinds = [{}, {"dims": ("time", "lon", "lat")}, {"west": 3}, {"attributes": {"add_offset": 1.0}}]
    for number, kind in enumerate(kinds * 2):
        path = write(tmp_path / f"{number}.nc", **kind)
        with netCDF4.Dataset(path, "a") as file:
            file["time"].units, file.history = f"hours since 2020-7-1 {number}", str(number)
        assert np.array_equal(read(reader, path)[0], by_xarray(path))
        with reader.open(path) as (field, variables):
            assert field.grid.layout.grid.affine.c == kind.get("west", 0) - 0.5
            assert variables.times("time")[0] == np.datetime64(f"2020-07-01T{number:02}")
    assert len(parsed) == len(kinds)


def test_a_file_is_closed_afterwards(tmp_path):
    reader = NetcdfReader(parse)
    for west in (0, 1):  # HDF5 refuses to overwrite a file that it has open
        with reader.open(write(tmp_path / "a.nc", west=west)) as (field, _):
            assert field.grid.layout.grid.affine.c == west - 0.5
