"""What one cell says, as people and spreadsheets write gaps, numbers, dates and booleans."""

import functools
import math
import re
import unicodedata
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from bqfl.qnn.data.names import fold_value

NUMBER_MAX = 1e30
BOOLEANS = (("false", "true"), ("no", "yes"), ("f", "t"), ("n", "y"))

_GAP = re.compile(r"|\?|n/?a|nan|nat|null|<na>|\\n|#[a-z/0]+[!?]|#n/a")
# Among numbers or dates these are gaps too, though a category may have a level called none.
_NO_VALUE = re.compile(
    r"[\W_]*|none|nil|missing|unknown|unk|undefined|tbd|n\.? ?[ad]|k\. ?a|no data|not [a-z]+"
)
_CURRENCIES = "$€£¥₹"
_NUMBERS = {
    mark: re.compile(
        rf"(?P<sign>[-+(]?) ?(?P<currency>[{_CURRENCIES}]?) ?(?P<minus>[-(]?)(?=[{mark}]?\d)"
        rf"(?P<whole>[1-9]\d{{0,2}}(?:[{group}' ]\d{{2,3}})*[{group}' ]\d{{3}}|\d*+)"
        rf"(?:[{mark}](?P<fraction>\d*+))?(?:[eE](?P<exponent>[-+]?\d{{1,3}}))?(?P<after>-?)"
        rf" ?(?P<unit>(?:[^\W\d_]|[%°/{_CURRENCIES}]){{0,10}}(?:(?<=m)[23])?)\)?"
    )
    for mark, group in (".,", ",.")
}
_ORDINALS = ("st", "nd", "rd", "th")
_LOOKALIKES = str.maketrans("\N{MINUS SIGN}\N{EN DASH}\N{RIGHT SINGLE QUOTATION MARK}", "--'")

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_DATE = re.compile(
    r"(?:(\w{1,9})[-/. ]{1,2}(\w{1,9})[-/., ]{1,2}(\d{1,4}))?"
    r"(?:(?:^|,? )(\d\d?):(\d\d)(?::(\d\d(?:\.\d+)?))? ?([ap]m)?)?",
    re.IGNORECASE,
)
_DAY_FORMATS = ("%Y %m %d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%d %b %y")
_ORDERED_FORMATS = {True: ("%d %m %Y", "%d %m %y"), False: ("%m %d %Y", "%m %d %y")}


def is_gap(cell: str) -> bool:
    return bool(_GAP.fullmatch(fold_value(cell)))


def lacks_value(cell: str) -> bool:
    """For a cell where a number or a date should be."""
    return is_gap(cell) or bool(_NO_VALUE.fullmatch(fold_value(cell)))


def parse_number(cell: str, mark: str = ".") -> tuple[float, str] | None:
    """Returns (the number; its unit). The decimal mark is `mark`, unless it can only be the other.

    A percentage is a share of 1, as a spreadsheet stores it.
    """
    text = unicodedata.normalize("NFKC", cell).translate(_LOOKALIKES).strip("\0\t\n '")
    match = _NUMBERS[mark].fullmatch(text) or _NUMBERS[get_other(mark)].fullmatch(text)
    if not match or ("(" in text) != text.endswith(")") or match["unit"] in _ORDINALS:
        return None
    unit = match["currency"] + match["unit"]
    exponent = int(match["exponent"] or 0) - 2 * (unit == "%")
    whole = re.sub(r"\D", "", match["whole"])
    size = float(f"{whole}.{match['fraction'] or 0}e{exponent}")
    is_negative = bool(match["sign"].strip("+") or match["minus"] or match["after"])
    return (-size if is_negative else size, unit) if size < NUMBER_MAX else None


def get_other(mark: str) -> str:
    return "," if mark == "." else "."


def parse_date(cell: str, is_day_first: bool) -> float:
    """Days since 1970, or NaN. A time with no zone is in UTC, and one with no date on day 0."""
    text = " ".join(cell.split())
    if _ISO_DATE.match(text):
        with suppress(ValueError):
            moment = datetime.fromisoformat(text)
            return (moment.replace(tzinfo=moment.tzinfo or UTC) - _EPOCH) / timedelta(days=1)
    if not (text and (match := _DATE.fullmatch(text))):
        return math.nan
    *parts, hour, minute, second, half = match.groups("0")
    hours = int(hour) if half == "0" else int(hour) % 12 + 12 * (half.lower() == "pm")
    if (day := _parse_day(" ".join(parts), is_day_first) if match[1] else _EPOCH) is None:
        return math.nan
    time = timedelta(hours=hours, minutes=int(minute), seconds=float(second))
    return (day - _EPOCH + time) / timedelta(days=1)


@functools.lru_cache(1 << 14)
def _parse_day(text: str, is_day_first: bool) -> datetime | None:
    for form in (*_DAY_FORMATS, *_ORDERED_FORMATS[is_day_first]):
        with suppress(ValueError):
            return datetime.strptime(text, form).replace(tzinfo=UTC)
    return None


def is_value(cell: str) -> bool:
    """A number or a date, as no column's name is."""
    return bool(parse_number(cell)) or any(
        not math.isnan(parse_date(cell, is_day_first)) for is_day_first in (True, False)
    )
