"""The ways in which people write a time. One column has one order of day and month."""

from itertools import product

import polars as pl

from chainrisk_bayes.ledger.spelling import labels

MOMENT = pl.Datetime("us")
DATE_FORMATS = ("%Y-%m-%d", "%Y/%m/%d", "%Y%m%d", "%d %B %Y", "%d-%B-%Y", "%B %d, %Y", "%B %d %Y")
DAY_FIRST_FORMATS = ("%d/%m/%Y", "%d-%m-%Y")
MONTH_FIRST_FORMATS = ("%m/%d/%Y", "%m-%d-%Y")
CLOCK_FORMATS = (" %H:%M:%S%.f%#z", " %H:%M:%S%.f", "", " %H:%M%#z", " %H:%M", " %I:%M:%S %p", " %I:%M %p")
ISO_FORMATS = tuple(f"%Y-%m-%d{gap}%H:%M:%S{end}" for gap in " T" for end in ("", "%.6f", "%.f", "%.fZ", "%.f%#z"))
DAY_PAST_12 = r"(1[3-9]|2\d|3[01])"
# A day, perhaps with its time, in digits alone. As a count from 1970 it would be before 1977 or after 2030.
COMPACT_DATE = r"^(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d([T_ -]?[0-2]\d([0-5]\d){0,2}|\d{9}|\d{12})?(\.\d+)?$"
COMPACT_TIME = r"^(\d{4})(\d\d)(\d\d)[T_ -]?(\d\d)(\d\d)(\d\d)"
EPOCH_UNITS = ((1e11, 1e6), (1e14, 1e3), (1e17, 1.0))  # Below each size, the microseconds in a number's unit.


def times(cells: pl.Series) -> pl.Series:
    """Return moments in UTC, without a zone; null where a cell is empty or no unambiguous time.

    Numbers count from 1970 in seconds, or in milli-, micro- or nanoseconds if they are too large for that.
    """
    if isinstance(cells.dtype, pl.Datetime) and cells.dtype.time_zone:
        cells = cells.dt.convert_time_zone("UTC").dt.replace_time_zone(None)
    if cells.dtype in (pl.Date, pl.Datetime):
        return cells.cast(MOMENT)
    if cells.dtype == pl.String and (moments := _from_iso(cells)) is not None:
        return moments
    text = labels(cells)
    numbers = text.cast(pl.Float64, strict=False)
    are_numbers = numbers.null_count() == text.null_count()
    # One mistyped day must not turn the rest into counts from 1970.
    if are_numbers and 2 * text.str.contains(COMPACT_DATE).sum() <= text.count():
        return _from_epoch(numbers)
    return _from_text(text)


def _from_iso(text: pl.Series) -> pl.Series | None:
    """Return the times if all are written as programs write them, which is many times faster to read."""
    first = text.head(100).drop_nulls()
    if first.is_empty() or not first.str.contains(r"^\d{4}-").all():
        return None
    for layout in ISO_FORMATS:
        if not first.str.to_datetime(layout, time_unit="us", strict=False).has_nulls():
            moments = text.str.to_datetime(layout, time_unit="us", strict=False, cache=False)
            return moments.dt.replace_time_zone(None) if moments.null_count() == text.null_count() else None
    return None


def _from_epoch(numbers: pl.Series) -> pl.Series:
    if numbers.is_between(20_000, 80_000).all():  # As likely a spreadsheet's days as seconds.
        return _no_moments(numbers)
    number = pl.first()
    unit = pl.coalesce(*(pl.when(number.abs() < size).then(unit) for size, unit in EPOCH_UNITS), 1e-3)
    microseconds = numbers.to_frame().select(number * unit).to_series()
    return microseconds.round().cast(pl.Int64, strict=False).cast(MOMENT)


def _spelt_out(text: pl.Series) -> pl.Series:
    """Return a time such as 20250131143000 or 20250131T1430 with the usual signs between its parts."""
    text = text.str.replace(r"^(\d+)\.0$", "${1}")  # As pandas writes a column with a gap.
    text = text.str.replace(r"^(\d{14})(\d{3}|\d{6})$", "${1}.${2}")
    text = text.str.replace(r"^(\d{8}[T_ -]?\d\d)$", "${1}00")
    text = text.str.replace(r"^(\d{8}[T_ -]?\d{4})($|[Z+-])", "${1}00${2}")
    return text.str.replace(COMPACT_TIME, "${1}-${2}-${3} ${4}:${5}:${6}")


def _from_text(text: pl.Series) -> pl.Series:
    text = _spelt_out(text).str.replace(r"(?i)\s*(UTC|GMT)([+-])", "${2}")
    text = text.str.replace(r"(?i)\s*(Z|UTC|GMT)$", "+00:00").str.replace(r"(\d)T(\d)", "${1} ${2}")
    lacks_year = ~text.str.contains(r"\d{4}").fill_null(True)
    text = text.set(lacks_year, None)  # 01/02/03 could be any of three days.
    moments = _no_moments(text)
    for date, clock in product(_date_formats(text), CLOCK_FORMATS):
        if moments.null_count() == text.null_count():
            break
        parsed = text.str.to_datetime(date + clock, time_unit="us", strict=False)
        moments = moments.fill_null(parsed.dt.replace_time_zone(None))
    return moments


def _date_formats(text: pl.Series) -> tuple[str, ...]:
    """Return the formats to try. Dates such as 01/02/2025 are read only if the column shows which comes first."""
    has_day_first = text.str.contains(rf"^{DAY_PAST_12}[/-]\d\d?[/-]\d{{4}}").any()
    has_month_first = text.str.contains(rf"^\d\d?[/-]{DAY_PAST_12}[/-]\d{{4}}").any()
    # With dots the day comes first, unless the column shows otherwise.
    dotted = () if text.str.contains(rf"^\d\d?\.{DAY_PAST_12}\.\d{{4}}").any() else ("%d.%m.%Y",)
    if has_day_first == has_month_first:
        return DATE_FORMATS + dotted
    return DATE_FORMATS + dotted + (DAY_FIRST_FORMATS if has_day_first else MONTH_FIRST_FORMATS)


def _no_moments(cells: pl.Series) -> pl.Series:
    return pl.repeat(None, len(cells), dtype=MOMENT, eager=True).alias(cells.name)
