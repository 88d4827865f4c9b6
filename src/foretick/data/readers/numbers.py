"""Parsing formatted numbers: 1,234.5, 1.234,5, $273.36, 65.59K, (2.01). A decimal mark is `point` or `comma`."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from foretick.data.bars import Floats, Ints, Mask
from foretick.errors import DataError

_MAX_SAMPLE_SIZE = 2000
_PLAIN_NUMBER_PATTERN = r"[-+]?[0-9]+(?:\.[0-9]+)?(?:[eE][-+]?[0-9]+)?"
# Currency signs and codes, spaces, and apostrophes or quotes: all are removed before parsing.
_DECORATION_PATTERN = (
    "[A-Z]{0,2}[$]|[€£¥￥₹₩₽₺₪฿¢元円]|zł|Kč|kr\\.?|Rs\\.?|"
    "USDT?|EUR|GB[PXp]|JPY|CN[YH]|RMB|HKD|INR|BRL|CHF|CAD|AUD|KRW|MXN|COP|PLN|SEK|NOK|DKK|[\\s\u00a0\u202f\u2009'’\"=]"
)
_SUFFIX_EXPONENTS = {"[kK]": 3, "万|萬": 4, "MM|[mM]n?|Mio\\.?": 6, "亿|億": 8, "[bB]n?|Mrd\\.?": 9, "T": 12, "%": -2}
_SUFFIX_PATTERN = "|".join(_SUFFIX_EXPONENTS)
# {0} is the thousands separator and {1} the decimal mark. Inner groups may have two digits, as in India's 12,34,567.
_DIGITS_TEMPLATE = r"(?:(?:[0-9]+|[1-9][0-9]{{0,2}}(?:{0}[0-9]{{2,3}})*{0}[0-9]{{3}})(?:{1}[0-9]*)?|{1}[0-9]+)"
_PATTERN_BY_DECIMAL_MARK = {
    mark: rf"[-+]?{_DIGITS_TEMPLATE.format(*separators)}(?:[eE][-+]?[0-9]+|{_SUFFIX_PATTERN})?"
    for mark, separators in {"point": (",", r"\."), "comma": (r"\.", ",")}.items()
}


def is_number(cell: str) -> bool:
    """Whether `cell` is a number with either decimal mark."""
    if cell.isascii() and cell.replace(".", "", 1).isdigit():
        return True
    text = re.sub(_DECORATION_PATTERN, "", cell)
    return any(re.fullmatch(pattern, text) for pattern in _PATTERN_BY_DECIMAL_MARK.values())


def is_currency(cell: str) -> bool:
    """Whether `cell` has nothing but a currency sign or code."""
    return not re.sub(_DECORATION_PATTERN, "", cell)


def parse_numbers(column: pd.Series, decimal_mark: str, rows: slice | Ints = slice(None)) -> tuple[Floats, Mask]:
    """Return the values of `rows`, and a mask of the invalid cells: those that contain a digit but are not a number.

    Invalid cells, cells without a digit and infinities give NaN.
    """
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "fi":  # avoids the overhead of slicing a Series
        values, text = column.to_numpy()[rows].astype(np.float64), None
    else:
        values, text = _split_numbers_and_text(column.iloc[rows])
    is_invalid = np.zeros(len(values), dtype=bool)
    if text is not None:
        # The fast path: cells that need no cleaning.
        is_plain = text.str.fullmatch(_PLAIN_NUMBER_PATTERN if decimal_mark == "point" else "[0-9]+").to_numpy()
        values[is_plain] = _cast_to_floats(text[is_plain])
        indices = np.flatnonzero(~is_plain)
        indices = indices[text.iloc[indices].str.contains("^[^#]*[0-9０-９]").to_numpy()]  # a digit, but not #DIV/0!
        if len(indices):
            stripped = _strip_decoration(text.iloc[indices])
            is_valid = stripped.str.fullmatch(_PATTERN_BY_DECIMAL_MARK[decimal_mark]).to_numpy()
            values[indices[is_valid]] = _cast_to_floats(_convert_to_float_literals(stripped[is_valid], decimal_mark))
            # Tables copied from web pages list dividends and splits among the prices.
            is_invalid[indices] = ~is_valid & ~stripped.str.contains("(?i)dividend|split").to_numpy()
    values[np.isinf(values)] = np.nan
    return values, is_invalid


def infer_decimal_mark(
    price_columns: Sequence[pd.Series], other_columns: Sequence[pd.Series], has_semicolons: bool
) -> str:
    """The decimal mark, from the cells that are valid with only one: those of `price_columns`, else `other_columns`.

    `has_semicolons` says that the file's separator is a semicolon. Raises if the prices remain ambiguous.
    """
    if (prices := _sample_text_cells(price_columns)) is None:
        return find_unambiguous_decimal_mark(other_columns) or "point"
    if mark := _find_majority_mark(prices) or find_unambiguous_decimal_mark(other_columns):
        return mark
    if (ambiguous := prices[prices.str.fullmatch(r"-?[0-9]{1,3}[.,][0-9]{3}")]).empty:
        return "comma" if has_semicolons else "point"
    example = ambiguous.iloc[0]
    # If the prices include both 987 and 1.012, the latter is 1012, so its mark is a thousands separator.
    if prices.str.fullmatch("[5-9][0-9]{2}").any() and ambiguous.str.fullmatch("1[.,][0-9]{3}").any():
        return "comma" if "." in example else "point"
    if "." in example and not has_semicolons:
        return "point"
    raise DataError(
        f"prices such as {example} could have a decimal mark or a thousands separator. "
        "Set the file's decimal mark with data.decimal=point or data.decimal=comma."
    )


def find_unambiguous_decimal_mark(columns: Sequence[pd.Series]) -> str | None:
    """The decimal mark with which more sampled cells of `columns` are valid. None on a tie, or if none is text."""
    text = _sample_text_cells(columns)
    return None if text is None else _find_majority_mark(text)


def _find_majority_mark(text: pd.Series) -> str | None:
    counts = {mark: int(text.str.fullmatch(pattern).sum()) for mark, pattern in _PATTERN_BY_DECIMAL_MARK.items()}
    return None if counts["point"] == counts["comma"] else max(counts, key=lambda mark: counts[mark])


def _sample_text_cells(columns: Sequence[pd.Series]) -> pd.Series | None:
    """Evenly spaced cells of the non-numeric `columns`, without decoration. None if there is no such column."""
    sample_size = min(_MAX_SAMPLE_SIZE, max(50, 10 * _MAX_SAMPLE_SIZE // max(len(columns), 1)))
    samples = [
        _split_numbers_and_text(column.iloc[:: len(column) // sample_size + 1])[1]
        for column in columns
        if not pd.api.types.is_numeric_dtype(column)
    ]
    return _strip_decoration(pd.concat(samples)) if samples else None


def _split_numbers_and_text(column: pd.Series) -> tuple[Floats, pd.Series | None]:
    """The cells of numeric type (NaN elsewhere), and the text cells ('' elsewhere; None for a numeric dtype).

    A workbook or a DataFrame may mix the two, and only text depends on the decimal mark.
    """
    if pd.api.types.is_numeric_dtype(column):
        return column.to_numpy(dtype=np.float64, na_value=np.nan, copy=True), None
    if isinstance(column.dtype, pd.StringDtype):
        return np.full(len(column), np.nan), column.fillna("").astype("str")
    cells = column.astype(object)
    is_numeric = np.array([pd.api.types.is_number(cell) for cell in cells], dtype=bool)
    values = cells.where(is_numeric, np.nan).to_numpy(dtype=np.float64, copy=True)
    return values, cells.where(~is_numeric & cells.notna(), "").astype("str")


def _strip_decoration(text: pd.Series) -> pd.Series:
    """Remove `_DECORATION_PATTERN`, and normalize full-width digits and minus signs to ASCII."""
    if text.str.fullmatch("[0-9.,]*").all():
        return text
    if text.str.contains("[０-９]").any():
        text = text.str.normalize("NFKC")
    text = text.str.replace(_DECORATION_PATTERN, "", regex=True).str.replace("[−–]", "-", regex=True)
    # Accounting formats write a negative number as (2.01) or 2.01-.
    is_negative = text.str.fullmatch(r"\(.*\)|[0-9].*-")
    return text.mask(is_negative, "-" + text.str.strip("()-")) if is_negative.any() else text


def _convert_to_float_literals(text: pd.Series, decimal_mark: str) -> pd.Series:
    """For example, 1.234,5K with a decimal comma becomes 1234.5e3."""
    text = text.str.replace(",", "") if decimal_mark == "point" else text.str.replace(".", "").str.replace(",", ".")
    if text.str.contains("[^0-9.]$").any():
        for suffix, exponent in _SUFFIX_EXPONENTS.items():
            text = text.str.replace(f"(?:{suffix})$", f"e{exponent}", regex=True)
    return text


def _cast_to_floats(text: pd.Series) -> Floats:
    # pd.to_numeric is off by one ULP for some 17-digit prices; Arrow's cast is exact.
    return np.asarray(text.astype("float64[pyarrow]"), dtype=np.float64)
