"""Stand-ins for the four services. They follow the clients' source and the services' notes."""

import datetime as dt
import json
import re
import tempfile
import threading
from pathlib import Path
from urllib.parse import parse_qsl

import numpy as np
import pandas as pd
import xarray as xr

from rainmap.core.hdf5 import save_netcdf
from tests.support import seviri_native
from tests.support.web import BASIC, PASSWORD, TOKEN, USER, Reply

BEARER = f"Bearer {TOKEN}"


def needing(authorization, answer):
    def checked(request, *groups):
        if request.headers["Authorization"] != authorization:
            return Reply("<html>401</html>", 401)
        return answer(request, *groups)

    return checked


def between(times, first, last):
    first, last = (pd.Timestamp(time.removesuffix("Z")) for time in (first, last))
    return times[(times >= first) & (times <= last)]


class Eumetsat:
    """Counts are 400, the slot's minute, and the remainder of row plus column over 3."""

    _OPTIONS = "".join(f'<Parameter name="{name}"/>' for name in ("dtstart", "dtend", "set"))

    def __init__(self, web):
        self.slots = pd.date_range("2020-08-01", "2020-09-15", freq="15min")
        self.jobs, self.chains, self.most_jobs, self.final_status = {}, [], 0, "DONE"
        self._lock = threading.Lock()
        token = {"access_token": TOKEN, "expires_in": 3600}
        web.route("/token", needing(BASIC, lambda _: token))
        web.route("/cas/oidc/oidcAuthorize", self._login_form)
        web.route("/cas/login", self._login)
        more = {"refresh_token": TOKEN, "token_type": "bearer", "scope": "openid"}
        web.route("/cas/oauth2.0/accessToken", lambda _: token | more)
        options = f'<Root><Url type="application/json">{self._OPTIONS}</Url></Root>'
        web.route("/data/search-products/[.0-9]+/osdd", lambda _: options)
        web.route("/data/search-products/[.0-9]+/os", self._search)
        about = {"identifier": "", "parentIdentifier": "", "extraInformation": {}}
        about = {"properties": about | {"links": {"sip-entries": []}}}
        web.route("/data/browse/.*|.*/metadata", lambda _: about)
        for path, answer in {
            "/data/download/[.0-9]+/collections/EO:EUM:DAT:MSG:HRSEVIRI/products/(.+)": self._zip,
            "/epcs[/.0-9]*/customisations": self._submit,
            "/epcs[/.0-9]*/customisations/delete": self._delete,
            "/epcs[/.0-9]*/customisations/(.+)": self._job,
            "/epcs[/.0-9]*/download": self._output,
        }.items():
            web.route(path, needing(BEARER, answer))

    def _login_form(self, request):
        fields = {"execution": "e1", "state": request.query["state"]}
        inputs = "".join(f'<input type="hidden" name="{k}" value="{v}">' for k, v in fields.items())
        return f'<form action="/cas/login">{inputs}</form>'

    def _login(self, request):
        form = dict(parse_qsl(request.body.decode()))
        if (form["username"], form["password"]) != (USER, PASSWORD):
            return Reply("Invalid credentials", 401)
        return Reply(status=302, headers={"Location": f"/cli#code=c&state={form['state']}"})

    def _search(self, request):
        query = request.query
        slots = between(self.slots, query["dtstart"], query["dtend"])[::-1]
        ends = slots[int(query["si"]) :][: int(query["c"])] + pd.Timedelta("12min43s")
        names = ends.strftime("MSG4-SEVI-MSG15-0100-NA-%Y%m%d%H%M%S.000000000Z-NA")
        return {
            "totalResults": len(slots),
            "features": [{"id": n, "properties": {}} for n in names],
        }

    def _native(self, name, bands, nswe, *, zipped=False):
        slot = dt.datetime.strptime(name[24:36], "%Y%m%d%H%M") - dt.timedelta(minutes=12)
        north, south, west, east = nswe
        corners = [seviri_native.pixel_at(x, y) for x in (west, east) for y in (south, north)]
        corner = np.min(corners, axis=0)
        texture = (np.indices(np.ptp(corners, axis=0) + 1).sum(axis=0) + corner.sum()) % 3
        counts = (400 + slot.minute + texture).astype(np.uint16)
        with tempfile.TemporaryDirectory() as folder:
            path = seviri_native.write_native(
                folder,
                slot,
                dict.fromkeys(bands, counts),
                corner=corner.tolist(),
                subset=True,
                bands=bands,
            )
            return (seviri_native.zip_native(path) if zipped else path).read_bytes()

    def _zip(self, _, name):
        body = self._native(name, ("WV_062", "WV_073", "IR_108"), (13, 6, -5, 3), zipped=True)
        return Reply(body, headers={"Content-Disposition": f'attachment; filename="{name}.zip"'})

    def _submit(self, request):
        text = request.body.decode()
        with self._lock:
            self.chains.append(json.loads(re.search(r"\{.*\}", text)[0]))
            job = f"job{len(self.chains)}"
            name = re.search(r"MSG4-\S+", text)[0]
            self.jobs[job] = {
                "name": name,
                "chain": self.chains[-1],
                "states": ["QUEUED", "RUNNING"],
            }
            self.most_jobs = max(self.most_jobs, len(self.jobs))
        return Reply({"data": [job]}, 201)

    def _job(self, request, job):
        about = self.jobs[job]
        if request.method == "PUT":
            about["last"] = "KILLED"
        status = about["states"].pop(0) if about["states"] else self.final_status
        about["status"] = about.get("last", status)
        return {job: {"status": about["status"], "output_products": [f"{job}/out.nat"]}}

    def _output(self, request):
        job = self.jobs[request.query["path"].split("/")[0]]
        numbers = [int(band.removeprefix("channel_")) for band in job["chain"]["filter"]["bands"]]
        bands = [seviri_native.BANDS[number - 1] for number in sorted(numbers)]
        return self._native(job["name"], bands, job["chain"]["roi"]["NSWE"])

    def _delete(self, request):
        for job in json.loads(request.body)["uuids"]:
            if self.jobs[job]["status"] in ("QUEUED", "RUNNING"):
                return Reply({}, 400)
            del self.jobs[job]
        return {}


def kelvin_at(lon, lat):
    return 250 + lon + 2 * lat


def rate_at(lon, lat):
    return np.abs(lon + 2 * lat)


class Earthdata:
    """Values tell their own position, through `kelvin_at` and `rate_at`."""

    _MERGIR_AXES = (
        ("lat", -59.98181083 + 0.0363856885 * np.arange(3298)),
        ("lon", -179.9818108325 + 0.0363783345 * np.arange(9896)),
    )
    _IMERG_AXES = (("lon", np.arange(-179.95, 180, 0.1)), ("lat", np.arange(-89.95, 90, 0.1)))

    def __init__(self, web):
        self._url = web.url
        self.period = "2016-08-01", "2016-10-01"
        self.opendap = "/collections/C1-GES_DISC/granules/"
        self.shift = 0
        token = {"access_token": TOKEN, "expiration_date": "1/1/2100"}
        web.route("/api/users/find_or_create_token", needing(BASIC, lambda _: token))
        web.route("/search/granules.umm_json", self._search)
        web.route(r"/collections/.*/granules/(.+)\.dap\.nc4", needing(BEARER, self._dap4))
        web.route(r"/opendap/(.+)\.nc4", needing(BEARER, self._dap2))
        web.route("/data/(.+)", needing(BEARER, self._whole))

    def _search(self, request):
        query, is_mergir = request.query, request.query["short_name"] == "GPM_MERGIR"
        step = pd.Timedelta("1h" if is_mergir else "30min")
        first, last = query["temporal[]"].split(",")
        starts = between(pd.date_range(*self.period, freq=step), first, last)
        if len(starts) and starts[0] > pd.Timestamp(first[:-1]):
            starts = starts.insert(0, starts[0] - step)  # it overlaps the period
        offset = int(request.headers.get("cmr-search-after", 0))
        page = starts[offset:][: int(query["page_size"])]
        run = {"L": "-L", "E": "-E"}.get(query["short_name"][-1], "")
        imerg = f"3B-HHR{run}.MS.MRG.3IMERG.%Y%m%d-S%H%M00-E000000.0000.V{query['version']}B.HDF5"
        names = page.strftime("merg_%Y%m%d%H_4km-pixel.nc4" if is_mergir else imerg)
        items = list(map(self._record, names, page))
        return Reply({"items": items}, headers={"cmr-search-after": offset + len(page)})

    def _record(self, name, start):
        links = [
            {"Type": "GET DATA", "URL": f"{self._url}/data/{name}"},
            {"Type": "GET DATA VIA DIRECT ACCESS", "URL": f"s3://bucket/{name}"},
        ]
        if self.opendap:
            url = f"{self._url}{self.opendap}{name}"
            links.append({"Type": "USE SERVICE API", "Subtype": "OPENDAP DATA", "URL": url})
        umm = {
            "RelatedUrls": links,
            "TemporalExtent": {"RangeDateTime": {"BeginningDateTime": f"{start.isoformat()}.000Z"}},
            "DataGranule": {"ArchiveAndDistributionInformation": [{"Size": 8, "SizeUnit": "MB"}]},
        }
        return {"meta": {"concept-id": name}, "umm": umm}

    def _dap4(self, request, name):
        group = "" if name.startswith("merg") else "/Grid"
        variables = request.query["dap4.ce"].split(";")
        if not all(re.fullmatch(rf"{group}/\w+(\[\d+:\d+\])+", one) for one in variables):
            return Reply(status=400)
        return self._subset(name, [one.rpartition("/")[2] for one in variables], group)

    def _dap2(self, request, name):
        return self._subset(name, request.raw_query.split(","), "")

    def _subset(self, name, variables, group):
        asked = dict(re.match(r"(\w+)(.*)", one).groups() for one in variables)
        field, (axes, _, _) = variables[0].partition("[")[0], self._about(name)
        if field != self._about(name)[1] or asked[field] != "".join(
            asked[a] for a in ("time", *dict(axes))
        ):
            return Reply(status=400)
        spans = [map(int, re.findall(r"\d+", asked[axis])) for axis, _ in axes]
        return self._file(
            name, [slice(a + self.shift, b + 1 + self.shift) for a, b in spans], group
        )

    def _whole(self, _, name):
        if name.startswith("merg"):  # West Africa stands in for the globe
            return self._file(name, [slice(1700, 2100), slice(4700, 5100)], "")
        return self._file(name, [slice(1850), slice(1050)], "/Grid")

    def _about(self, name):
        if name.startswith("merg"):
            return self._MERGIR_AXES, "Tb", "K"
        return self._IMERG_AXES, "precipitationCal" if ".V06" in name else "precipitation", "mm/hr"

    def _file(self, name, block, group):
        axes, field, units = self._about(name)
        times = [
            pd.Timestamp(
                re.sub(r"\D", "", re.search(r"\d{8}(\d\d|-S\d{4})", name)[0]).ljust(14, "0")
            )
        ]
        times += [times[0] + pd.Timedelta("30min")] * (field == "Tb")
        data = xr.Dataset(
            coords={"time": times}
            | {a: v[part].astype("f4") for (a, v), part in zip(axes, block, strict=True)}
        )
        values = (kelvin_at if field == "Tb" else rate_at)(data["lon"], data["lat"])
        values = values.expand_dims(time=times)
        if field == "Tb":
            values = values + data["time"].dt.minute / 30  # or the frame would be stuck
        data[field] = values.transpose("time", *dict(axes)).assign_attrs(units=units)
        with tempfile.TemporaryDirectory() as folder:
            save_netcdf(data, path := Path(folder) / "file.nc4", group)
            return path.read_bytes()


class Tahmo:
    """It rains 1.5 mm in the five minutes up to each midnight, from 2020 on."""

    def __init__(self, web):
        places = {"TA00001": (9.4, -1.0), "TA00002": (10.1, -2.5), "TA00061": (-1.3, 36.8)}
        stations = [
            {"code": code, "location": {"name": "=School", "latitude": lat, "longitude": lon}}
            for code, (lat, lon) in places.items()
        ]
        web.route("/services/assets/v2/stations", needing(BASIC, lambda _: {"data": stations}))
        path = r"/services/measurements/v2/stations/(\w+)/measurements/controlled"
        web.route(path, needing(BASIC, self._measurements))

    def _measurements(self, request, code):
        start, end = (pd.Timestamp(request.query[edge][:-1]) for edge in ("start", "end"))
        if start.year < 2020 or request.query["variable"] != "pr":
            return {"results": [{"statement_id": 0}]}
        stamps = pd.date_range(start.ceil("5min"), end, freq="5min").to_numpy("M8[s]").astype(str)
        values = [[f"{s}Z", 1, "S1", code, 1.5 * s.endswith("T00:00:00"), "pr"] for s in stamps]
        columns = ["time", "quality", "sensor", "station", "value", "variable"]
        return {"results": [{"series": [{"columns": columns, "values": values}]}]}


class Power:
    """Each day's rain is its day of the month, up to `last_day`."""

    def __init__(self, web):
        self.last_day = pd.Timestamp("2021-12-31")
        web.route("/api/temporal/daily/point", self._table)

    def _table(self, request):
        query = request.query
        days = pd.date_range(query["start"], query["end"])
        table = pd.DataFrame({"YEAR": days.year, "DOY": days.day_of_year})
        for name in query["parameters"].split(","):
            table[name] = np.where(days > self.last_day, -999.0, days.day if "PREC" in name else 20)
        return (
            "-BEGIN HEADER-\nNASA/POWER Source Native Resolution Daily Data \n"
            f"Dates (month/day/year): {days[0]:%m/%d/%Y} through {days[-1]:%m/%d/%Y} "
            f"in {query.get('time-standard', 'LST')}\n"
            f"Location: latitude  {query['latitude']}   longitude {query['longitude']} \n"
            f"-END HEADER-\n{table.to_csv(index=False)}"
        )
