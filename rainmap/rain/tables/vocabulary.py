"""What headings call things in English, French, Spanish and Portuguese, as `words` spells them."""

import re
from functools import lru_cache
from itertools import pairwise

from rainmap.rain.tables.table import key, words

STAMP = {"time", "timestamp", "datetime", "date", "heure", "horodatage", "fecha", "hora"}
YEAR = ("year", "yr", "yyyy", "years", "annee", "annees", "an", "ano", "anos", "anio")
MONTH = ("month", "mont", "mon", "mo", "months", "month_abbr", "month_name", "mois", "mes", "meses")
DAY = ("day", "dayn", "dy", "dd", "day_in_month", "day_of_month", "jour", "jours", "dia")
DAY_OF_YEAR = ("doy", "day_of_year")
HOUR = ("hour", "hr", "hh")
MINUTE = ("minute", "minutes", "minuto", "minute_of_day", "minu", "min")
# These name a column of dates only if it holds some: "data" is Portuguese, but also English.
MAYBE_STAMP = {"data", "datahora", "fechahora", "dates", "obsdatetime", "doy", *DAY}
MAYBE_STAMP |= {"obsdate", "yyyymmdd", "aaaammjj", "aaaammdd"}
TIME_WORDS = frozenset({*STAMP, *YEAR, *DAY, "data", "datahora", "month", "mois", "mes", "obsdate"})

STATION = (
    *("station", "station_id", "stationid", "station_code", "station_name", "stn", "stn_id"),
    *("station_no", "station_number", "stn_no", "wmo_id", "gauge", "gauge_id", "gauge_name"),
    *("site", "site_id", "site_code", "site_name", "name", "location", "place", "stationname"),
    *("stations", "eg_gh_id", "gh_id", "poste", "nom_station", "nom_de_la_station", "nom"),
    *("code_station", "num_poste", "estacion", "codigoestacion", "codigo_estacion", "nombre"),
    *("nombre_estacion", "estacao", "estacaocodigo", "codigo_estacao", "posto", "nome"),
    *("postos", "recordedfrom"),
)
CODE = ("id", "code", "codigo")
LATITUDE = ("lat", "latitude", "latitud", "geogr2")  # the last is CLIDATA's
LONGITUDE = ("lon", "long", "lng", "longitude", "longitud", "geogr1")
ELEVATION = ("elevation", "elev", "elv", "altitude", "alt", "altitud")
ELEMENT = (
    *("variable", "element", "elements", "eg_el_abbreviation", "element_abbrv", "element_code"),
    *("element_id", "elementid", "element_name", "elem", "elemento", "parameter", "parametre"),
    *("parametro", "describedby"),
)
UNITS = ("unit", "units", "unite", "unidad", "unidade", "unidadmedida")
VALUE = ("value", "amount", "mm", "obsvalue", "data_value", "valeur", "valor")

RAIN = {
    *("rain", "rainfall", "precip", "precipitation", "precipitations", "prcp", "prec", "pr"),
    *("ppt", "rr", "prectotcorr", "prectot", "pluie", "pluies", "pluviometrie", "pluvio"),
    *("lluvia", "lluvias", "precipitacion", "precipitaciones", "pluviometria"),
    *("chuva", "chuvas", "precipitacao", "pluviosidade", "rf", "rainmm"),
}
WEATHER = {
    *("temp", "temperature", "temperatures", "temperatura", "tmax", "tmin", "tmean", "t2m"),
    *("tmpmax", "tmpmin", "tx", "tn", "rh", "humidity", "humidite", "humedad", "umidade", "wind"),
    *("vent", "viento", "vento", "pressure", "pression", "presion", "pressao", "radiation"),
    *("rayonnement", "radiacion", "radiacao", "sunshine", "insolation", "insolacao", "etp"),
    *("evaporation", "evaporacion", "evaporacao", "evapotranspiration", "dewp", "wdsp"),
    *("rh2m", "qv2m", "t2mdew", "ws2m", "ws10m", "gwettop", "allsky", "rhmin", "rhmax"),
    *("maxt", "mint", "tmoy", "tavg", "tmed", "maxtemp", "mintemp", "tempmax", "tempmin", "evap"),
    *("airtemp", "sunhours", "windspeed", "dewpoint", "temperaturas", "ensoleillement"),
}
TOTALS = {"total", "totals", "grand_total", "sum", "totaux", "somme", "suma", "soma"}

_MONTHS = (
    "january janvier enero janeiro",
    "february fevrier febrero fevereiro",
    "march mars marzo marco",
    "april avril abril",
    "may mai mayo maio",
    "june juin junio junho",
    "july juillet julio julho",
    "august aout agosto",
    "september septembre septiembre setiembre setembro",
    "october octobre octubre outubro",
    "november novembre noviembre novembro",
    "december decembre diciembre dezembro",
)


@lru_cache(maxsize=2**15)
def terms(text: str) -> frozenset[str]:
    """The words of a text, however they are spaced: DailyRain has rain, and T max has tmax."""
    plain = words(text)
    parted = words(re.sub(r"(?<=[a-z]{2})(?=[A-Z])", " ", text))
    joined = (one + other for one, other in pairwise(plain) if len(one + other) > 3)
    return frozenset((*plain, *parted, *joined))


def names_rain(text: str) -> bool:
    return not RAIN.isdisjoint(terms(text))


@lru_cache(maxsize=1000)
def month_number(text: str) -> int | None:
    """The one month whose name begins with these three letters or more."""
    begun = key(text)
    fitting = [
        number
        for number, names in enumerate(_MONTHS, 1)
        if any(name.startswith(begun) for name in names.split())
    ]
    return fitting[0] if len(fitting) == 1 and len(begun) >= 3 else None
