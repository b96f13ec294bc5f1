"""The ways in which people write a time. One column has one order of day and month."""

from itertools import product

import polars as pl

from chainrisk_bayes.ledger.spelling import labels

MOMENT = pl.Datetime("us")
DATE_FORMATS = ("%Y-%m-%d", "%Y/%m/%d", "%Y%m%d", "%d %B %Y", "%d-%B-%Y", "%B %d, %Y", "%B %d %Y", "%d.%m.%Y")
DAY_FIRST_FORMATS = ("%d/%m/%Y", "%d-%m-%Y")
MONTH_FIRST_FORMATS = ("%m/%d/%Y", "%m-%d-%Y")
CLOCK_FORMATS = (" %H:%M:%S%.f%#z", " %H:%M:%S%.f", "", " %H:%M%#z", " %H:%M", " %I:%M:%S %p", " %I:%M %p")
ISO_FORMATS = tuple(f"%Y-%m-%d{gap}%H:%M:%S{end}" for gap in " T" for end in ("", "%.6f", "%.f", "%.fZ", "%.f%#z"))
DAY_PAST_12 = r"(1[3-9]|2\d|3[01])"
COMPACT_DATE = r"^(19|20)\d{6}$"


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
    if are_numbers and not text.str.contains(COMPACT_DATE).all():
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
    magnitude = numbers.abs().to_frame().median().item() or 0
    microseconds = numbers * _microseconds_per_unit(magnitude)
    return microseconds.round().cast(pl.Int64, strict=False).cast(MOMENT)


def _microseconds_per_unit(magnitude: float) -> float:
    if magnitude < 1e11:
        return 1e6
    if magnitude < 1e14:
        return 1e3
    if magnitude < 1e17:
        return 1
    return 1e-3


def _from_text(text: pl.Series) -> pl.Series:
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
    if has_day_first == has_month_first:
        return DATE_FORMATS
    return DATE_FORMATS + (DAY_FIRST_FORMATS if has_day_first else MONTH_FIRST_FORMATS)


def _no_moments(cells: pl.Series) -> pl.Series:
    return pl.repeat(None, len(cells), dtype=MOMENT, eager=True).alias(cells.name)
