"""Read a column of dates or times. One order of day, month and year must fit all of it, and no other."""

import contextlib
import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

import numpy as np

from service import budget
from service.arrays import Array
from service.fitting.cells import GAPS, CellError

SECONDS_PER_DAY = 86_400
# strptime puts a two-digit year between 1969 and 2068, so dates this far apart may have wrapped round.
MAX_SHORT_YEAR_SPAN = timedelta(days=50 * 365)
CHECK_EVERY = 4096

_EPOCH = datetime(1970, 1, 1)
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DAY = (
    rf"\d{{1,4}}[-/.]\d\d?[-/.]\d{{1,4}}|\d{{4}}[-/]\d\d?|\d\d?/\d{{4}}"
    rf"|(?:\d{{1,4}}[-/. ]{{0,2}})?{_MONTH}[-/. ]{{0,2}}\d{{1,4}}(?:[-/, ]{{1,2}}\d{{4}})?"
)
_CLOCK = r"(\d{1,4}):([0-5]\d)(?::([0-5]\d(?:[.,]\d+)?))? ?([ap]m)? ?(z|utc|gmt|[-+]\d\d(?::?\d\d)?)?"
DATE = re.compile(rf"(?=.)(?P<day>{_DAY})?(?:(?(day)(?:t|,? +))(?P<clock>{_CLOCK}))?", re.I)
_CLOCK_PARTS = re.compile(_CLOCK, re.I)
_DAY_PARTS = re.compile(r"\d+|(?<![a-z])[a-z]{3}", re.I)

_ORDERS = {
    "%Y %m %d": "year-month-day",
    "%d %m %Y": "day/month/year",
    "%m %d %Y": "month/day/year",
    "%d %m %y": "day/month/year",
    "%m %d %y": "month/day/year",
    "%y %m %d": "year/month/day",
    **dict.fromkeys(["%d %b %Y", "%d %b %y", "%b %d %Y", "%Y %b %d"], "dates"),
    **dict.fromkeys(["%Y %m", "%m %Y", "%b %Y", "%Y %b"], "the first day of each month"),
}
_REMEDY = "Write dates as 2026-03-31 or 2026-03-31 14:30"


@dataclass
class Moments:
    times: Array  # datetime64, in UTC if the cells name a zone; NaT at gaps
    reading: str  # how the cells were understood
    dated: bool = True  # False for times of day alone


def read_dates(cells: Sequence[str]) -> Moments:
    rows = [row for row, cell in enumerate(cells) if cell not in GAPS]
    given = [cells[row] for row in rows]
    try:
        seconds, reading, dated = _iso(given) or _other_forms(given)
    except CellError as error:
        error.row = rows[error.row]
        raise
    times = np.full(len(cells), np.datetime64("NaT", "us"))
    times[rows] = np.rint(seconds * 1e6).astype(np.int64).view("datetime64[us]")
    return Moments(times, reading, dated)


def _iso(cells: list[str]) -> tuple[Array, str, bool] | None:
    """None unless every cell is ISO 8601, and all or none have a zone."""
    try:
        moments = list(map(datetime.fromisoformat, cells))
        epoch = _EPOCH.replace(tzinfo=UTC if moments[0].tzinfo else None)
        return np.array([(moment - epoch).total_seconds() for moment in moments]), "dates", True
    except (ValueError, TypeError):
        return None


def _other_forms(cells: list[str]) -> tuple[Array, str, bool]:
    days, clocks = [], []
    for row, cell in enumerate(cells):
        if row % CHECK_EVERY == 0:
            budget.check()
        if not (parts := DATE.fullmatch(cell)):
            raise CellError(row, f"which is not a date like the others. {_REMEDY}")
        days.append(parts["day"] or "")
        clocks.append(parts["clock"] or "")
    dated = any(days)
    seconds = _clock_seconds(clocks, dated)
    if dated:
        midnights, reading = _midnights(days)
        return seconds + np.array([midnights[day] for day in days]), reading, True
    if (back := np.diff(seconds) < -SECONDS_PER_DAY / 2).any():
        raise CellError(int(back.argmax()) + 1, f"which may be on the next day. {_REMEDY}", "ambiguous_date")
    return seconds, "times in hours:minutes" + ":seconds" * (clocks[0].count(":") > 1), False


def _clock_seconds(clocks: list[str], dated: bool) -> Array:
    known: dict[str, float] = {}
    zoned = None
    for clock in dict.fromkeys(clocks):
        budget.check()
        parts = _CLOCK_PARTS.fullmatch(clock.lower())
        hours, minutes, seconds, half, zone = parts.groups("") if parts else ("0", "0", "", "", "")
        # Only a duration, with its seconds, can pass 24 hours: 45:00 is more likely to be minutes.
        if int(hours) > (12 if half else 24) and (dated or half or not seconds):
            raise CellError(clocks.index(clock), "which is no time of day. Write hours:minutes:seconds")
        if bool(zone) != (zoned := bool(zone) if zoned is None else zoned):
            raise CellError(clocks.index(clock), "but only some rows name a time zone. Give all or none of them one")
        hour = int(hours) % 12 + 12 * (half == "pm") if half else int(hours)
        known[clock] = 3600 * hour + 60 * int(minutes) + float(seconds.replace(",", ".") or 0) - _offset(zone)
    return np.array([known[clock] for clock in clocks])


def _offset(zone: str) -> int:
    if not zone.startswith(("+", "-")):
        return 0
    return int(zone[0] + "60") * (60 * int(zone[1:3]) + int(zone[3:].lstrip(":") or 0))


def _midnights(days: list[str]) -> tuple[dict[str, float], str]:
    """Seconds since the epoch for each distinct day, and the order that fits them."""
    plain = {day: " ".join(_DAY_PARTS.findall(day)) for day in dict.fromkeys(days)}
    # No region writes the month first between points, or a short year first.
    orders = [order for order in _ORDERS if "." not in days[0] or not order.startswith(("%m", "%y"))]
    readings = {order: _leading_dates(list(plain.values()), order) for order in orders}
    order = max(readings, key=lambda order: len(readings[order]))
    dates, distinct = readings[order], list(plain)
    if len(dates) < len(distinct):
        raise CellError(days.index(distinct[len(dates)]), f"which is no date in the order of the others. {_REMEDY}")
    for other, rival in readings.items():
        if len(rival) == len(dates) and rival != dates:
            day = next(day for day, one, another in zip(distinct, dates, rival, strict=True) if one != another)
            reason = f"which may be {_ORDERS[order]} or {_ORDERS[other]}. {_REMEDY}"
            raise CellError(days.index(day), reason, "ambiguous_date")
    if "%y" in order and max(dates) - min(dates) > MAX_SHORT_YEAR_SPAN:
        row = days.index(distinct[dates.index(max(dates))])
        raise CellError(row, f"whose century is unclear. {_REMEDY}", "ambiguous_date")
    return {day: (date - _EPOCH).total_seconds() for day, date in zip(distinct, dates, strict=True)}, _ORDERS[order]


def _leading_dates(days: list[str], order: str) -> list[datetime]:
    """As many as can be read in this order, up to the first that cannot."""
    dates = []
    with contextlib.suppress(ValueError):
        for day in days:
            budget.check()
            dates.append(datetime.strptime(day, order))
    return dates
