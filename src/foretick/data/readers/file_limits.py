"""The size limits of a price file and of a universe. Each is checked before the memory that it bounds is allocated."""

from foretick.errors import DataError

MAX_ROWS = 20_000_000
MAX_COLUMNS = 20_000
MAX_CELLS = 300_000_000
MAX_BYTES = 4 * 2**30
MAX_TEXT_CELLS = 50_000_000
MAX_TEXT_BYTES = 2**30
"""These two apply to a workbook and to an irregular text file, which take several times the memory for each cell."""
MAX_GRID_CELLS = 100_000_000
_MAX_GRID_MEMORY_SHARE = 0.5


def check_size(*, row_count: int = 0, column_count: int = 0, cell_count: int = 0, byte_count: int = 0) -> None:
    """Raise a `DataError` if a count exceeds its limit. `byte_count` is the size after decompression."""
    fix = "Keep fewer symbols, dates or columns."
    _check_count("rows", row_count, MAX_ROWS, fix)
    _check_count("columns", column_count, MAX_COLUMNS, fix)
    _check_count("cells", max(cell_count, row_count * column_count), MAX_CELLS, fix)
    _check_count("uncompressed bytes", byte_count, MAX_BYTES, fix)


def check_text_size(*, cell_count: int = 0, byte_count: int = 0) -> None:
    """As `check_size`, for a file whose cells are all held as text."""
    fix = "Save it as Parquet, or as UTF-8 CSV with the same number of cells in every row, which have higher limits."
    check_size(cell_count=cell_count, byte_count=byte_count)
    _check_count("cells", cell_count, MAX_TEXT_CELLS, fix)
    _check_count("uncompressed bytes", byte_count, MAX_TEXT_BYTES, fix)


def check_grid_size(date_count: int, symbol_count: int, column_count: int) -> None:
    """Raise a `DataError` if a universe is too large as `column_count` float64 arrays of shape (dates, symbols)."""
    import psutil  # type: ignore[import-untyped]

    memory_limit = int(_MAX_GRID_MEMORY_SHARE * psutil.virtual_memory().total / (8 * column_count))
    if date_count * symbol_count > (limit := min(MAX_GRID_CELLS, memory_limit)):
        reason = "" if limit == MAX_GRID_CELLS else " that this machine's memory sets"
        raise DataError(
            f"its {date_count:,} dates times {symbol_count:,} symbols exceed the limit of {limit:,}{reason}. "
            "Select fewer with data.start, data.end or data.symbol, or set a longer data.interval."
        )


def _check_count(unit: str, count: int, limit: int, fix: str) -> None:
    if count > limit:
        raise DataError(f"it has more {unit} than the limit of {limit:,}. {fix}")
