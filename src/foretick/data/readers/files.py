"""Finding price files, and reading one into `Cells`: its container, encoding and separator.

A `DataError` of `read_cells` omits its subject: the caller prefixes the path.
"""

import csv
import gzip
import io
import os
import re
import warnings
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import IO, Any

import numpy as np
import pandas as pd

from foretick.data.readers.column_names import is_price_name, rank_roles
from foretick.data.readers.dates import is_date
from foretick.data.readers.file_limits import check_size, check_text_size
from foretick.data.readers.headers import (
    HEAD_ROW_COUNT,
    Cells,
    Header,
    Rows,
    find_header,
    is_data_row,
    read_frame_cells,
    read_grid_cells,
)
from foretick.data.readers.numbers import is_number
from foretick.data.readers.price_table import is_same_symbol
from foretick.data.readers.regular_text import read_regular_body
from foretick.errors import DataError
from foretick.formatting import format_names

SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx", ".xlsm", ".parquet", ".pq", ".gz", ".zip")
# charset-normalizer prefers valid UTF-8 to the other encodings only if it has tried ASCII too.
_ENCODINGS = ["ascii", "utf_8", "utf_16", "cp1252", "gb18030"]
_SEPARATORS = ",;\t|"
_MIN_REGULAR_BYTES = 2**15
_MAX_HEAD_BYTES = 2**19
_CELLS_PER_CHUNK = 500_000
_MAX_EMPTY_COLUMNS = 32
_MARKUP_PATTERN = r"""(?i)\s*(([\w$.]+\()?[\[\s]*\{\s*["'}]|\[\s*[\[\]"0-9]|<!doc|<html|<\?xml)"""


def get_symbol_from_filename(path: Path) -> str:
    return Path(path.stem).stem if path.suffix.lower() == ".gz" else path.stem


def list_price_files(directory: Path) -> Mapping[Path, str]:
    """The price files of `directory`, sorted, each with its symbol. Hidden files and Excel's lock files are skipped."""
    try:
        with os.scandir(directory) as entries:
            names = tuple(entry.name for entry in entries if not entry.is_dir())
    except OSError as error:
        raise DataError(f"{directory} cannot be listed ({error.strerror}). Check its permissions.") from None
    if not (symbols := _map_price_files(directory, names)):
        raise DataError(f"{directory} has no CSV, TSV, xlsx or Parquet file. Set data.path to another directory.")
    return symbols


@lru_cache(maxsize=2)  # a directory is listed for each of its symbols
def _map_price_files(directory: Path, names: tuple[str, ...]) -> Mapping[Path, str]:
    paths = sorted(directory / name for name in names if not name.startswith((".", "~$")))
    return {path: get_symbol_from_filename(path) for path in paths if path.suffix.lower() in SUFFIXES}


def find_symbol_file(directory: Path, symbol: str | None) -> tuple[Path, str]:
    """The file of `symbol` in `directory`, and the symbol as its name spells it. None selects the only file."""
    symbols = list_price_files(directory)
    matches = [path for path, file_symbol in symbols.items() if symbol in (None, file_symbol)]
    matches = matches or [path for path in symbols if is_same_symbol(symbols[path], symbol or "")]
    if not matches or (symbol is None and len(matches) > 1):
        problem = f"no file for {symbol}. Add one, or set" if symbol else "several files. Set"
        raise DataError(f"{directory} has {problem} data.symbol to one of: {format_names(symbols.values())}.")
    if len(matches) > 1:
        raise DataError(
            f"{directory} has {format_names(path.name for path in matches)} for one symbol. Set data.path to one."
        )
    return matches[0], symbols[matches[0]]


def check_row_count(row_count: int) -> None:
    check_size(row_count=row_count)


def read_cells(path: Path, encoding: str | None, sheet: str | None) -> Cells:
    """Read a delimited text file (plain, gzip or zip), an xlsx workbook or a Parquet file.

    The format is detected from the magic number, since suffixes are often wrong. None detects `encoding` or `sheet`.
    """
    try:
        with path.open("rb") as file:
            magic = file.read(4)
        if magic == b"PAR1":
            import pyarrow.parquet

            metadata = pyarrow.parquet.read_metadata(path)
            byte_count = sum(metadata.row_group(index).total_byte_size for index in range(metadata.num_row_groups))
            check_size(row_count=metadata.num_rows, column_count=metadata.num_columns, byte_count=byte_count)
            options = {"date_as_object": False, "split_blocks": True, "self_destruct": True}
            table = pyarrow.parquet.ParquetFile(path).read(use_threads=False, use_pandas_metadata=True)
            return read_frame_cells(table.to_pandas(use_threads=False, **options))
        if magic == b"\xd0\xcf\x11\xe0":
            raise DataError("it is an old or password-protected Excel workbook. Save it as .xlsx or CSV.")
        if magic == b"PK\x03\x04":
            return _read_zip(path, encoding, sheet)
        check_size(byte_count=path.stat().st_size)
        with gzip.open(path) if magic.startswith(b"\x1f\x8b") else path.open("rb") as stream:
            return _read_text_stream(stream, encoding)
    except MemoryError:
        raise DataError("it does not fit in memory. Split it by symbol, or keep fewer rows or columns.") from None
    # zipfile raises RuntimeError for a password and for an unsupported compression method.
    except (OSError, EOFError, ValueError, RuntimeError, csv.Error, zipfile.BadZipFile, zlib.error) as error:
        cause = getattr(error, "strerror", None) or str(error).strip().rstrip(".")
        raise DataError(
            f"it cannot be read ({cause}). Check that it is a complete CSV, xlsx or Parquet file."
        ) from None


def _read_zip(path: Path, encoding: str | None, sheet: str | None) -> Cells:
    """Read an xlsx workbook, which is a zip archive, or an archive of one text file."""
    with zipfile.ZipFile(path) as archive:
        check_size(byte_count=sum(member.file_size for member in archive.infolist()))
        members = [name for name in archive.namelist() if not name.endswith("/") and not name.startswith("__MACOSX")]
        if "[Content_Types].xml" in members:
            check_text_size(byte_count=sum(member.file_size for member in archive.infolist()))
            return _read_workbook(path, sheet)
        if len(members) != 1:
            raise DataError(f"it is an archive of {len(members)} files. Unpack it, and set data.path to the directory.")
        with archive.open(members[0]) as stream:
            return _read_text_stream(stream, encoding)


def _read_workbook(path: Path, sheet: str | None) -> Cells:
    from openpyxl import load_workbook

    # openpyxl warns about styles and extensions, which do not affect the values.
    with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
        try:
            workbook = load_workbook(file, read_only=True, data_only=True, keep_links=False)
            sheets = {worksheet.title: worksheet for worksheet in workbook.worksheets}
            if sheet is not None and sheet not in sheets:
                raise DataError(f"it has no sheet {sheet}. Set data.sheet to one of: {', '.join(sheets)}.")
            candidates = [sheet] if sheet else [name for name in sheets if _has_data_rows(sheets[name])]
            sheet = (candidates or list(sheets))[0]
            cells = read_grid_cells(pd.DataFrame(_iterate_sheet_rows(sheets[sheet]), dtype=object).fillna(""))
        except (LookupError, TypeError, SyntaxError) as error:
            raise ValueError(f"the workbook is damaged: {error}") from None
    note = f"Read the sheet {sheet}. Choose another ({', '.join(candidates[1:])}) with data.sheet."
    return replace(cells, notes=(*cells.notes, note)) if len(candidates) > 1 else cells


def _iterate_sheet_rows(worksheet: Any) -> Iterator[tuple[object, ...]]:
    """The rows that are not empty, each without the cells that follow a gap of `_MAX_EMPTY_COLUMNS` beside the table.

    pd.read_excel pads every row to the farthest cell, so one stray cell can take gigabytes.
    """
    worksheet.reset_dimensions()
    cell_count = row_count = column_count = 0
    for row_number, row in enumerate(worksheet.iter_rows(values_only=True), 1):
        if not row and row_number % 1024:
            continue
        end = column_count
        while filled := [i for i, cell in enumerate(row[end : end + _MAX_EMPTY_COLUMNS], end) if cell is not None]:
            end = filled[-1] + 1
        cell_count, column_count = cell_count + len(row), end
        check_size(row_count=row_number)
        check_text_size(cell_count=max(cell_count, row_count * column_count))
        if any(cell is not None for cell in row[:end]):
            row_count += 1
            yield tuple(row[:end])


def _has_data_rows(worksheet: Any) -> bool:
    head = islice(_iterate_sheet_rows(worksheet), HEAD_ROW_COUNT)
    data_rows = (row for row in head if is_data_row([str(cell) for cell in row]))
    return len(list(islice(data_rows, 2))) == 2


def _read_text_stream(stream: IO[bytes] | gzip.GzipFile, encoding: str | None) -> Cells:
    cell_count, byte_count = _check_stream_size(stream)
    if byte_count > _MIN_REGULAR_BYTES and (cells := _read_regular_text(stream, encoding)):
        return cells
    check_text_size(cell_count=cell_count, byte_count=byte_count)
    stream.seek(0)
    text, detected_encoding = _decode_text(stream.read(), encoding)
    if text is None:
        raise DataError("it is not text in a known encoding. Save it as UTF-8, or set data.encoding (such as big5).")
    return replace(_parse_delimited_text(text), legacy_encoding=_get_legacy_encoding(detected_encoding, encoding))


def _decode_text(content: bytes, encoding: str | None) -> tuple[str | None, str]:
    """The text and its encoding, which is detected if `encoding` is None. The text is None if none is valid."""
    from charset_normalizer import from_bytes

    # Only the first chunk is scored: it has the header's words, and the digits of the rest would count as noise.
    encodings = [encoding] if encoding else _ENCODINGS
    match = from_bytes(content, steps=1, chunk_size=2048, threshold=1.0, cp_isolation=encodings).best()
    return (None, "") if match is None else (str(match), match.encoding)


def _get_legacy_encoding(detected_encoding: str, encoding: str | None) -> str | None:
    return None if encoding or detected_encoding.startswith(("asc", "utf")) else detected_encoding


def _read_regular_text(stream: IO[bytes] | gzip.GzipFile, encoding: str | None) -> Cells | None:
    """Infer the format from the first lines, and read the others with Arrow. None if the file is irregular."""
    lines = stream.read(_MAX_HEAD_BYTES).splitlines(keepends=True)[:-1][:HEAD_ROW_COUNT]
    text, detected_encoding = _decode_text(b"".join(lines), encoding)
    if not text or "\x00" in text or detected_encoding.startswith(("utf_16", "utf_32")):
        return None
    text = _normalize_text(text)
    rows = _parse_head_rows(text, separator := _infer_separator(text))
    header = _pad_header_for_row_names(find_header(rows), rows)
    names, body = header.names or [], [row for row in rows[header.data_start :] if row]
    is_regular = len(rows) == len(lines) and {len(row) for row in body} == {len(names)} and separator != " "
    if not is_regular or not any(map(is_data_row, body)) or separator * _MAX_EMPTY_COLUMNS in text[: len(lines[0])]:
        return None
    stream.seek(sum(map(len, lines[: header.data_start])))
    price_indices = [index for index, name in enumerate(names) if is_price_name(name)]
    body_encoding = "utf8" if detected_encoding.startswith(("asc", "utf")) else detected_encoding
    if (columns := read_regular_body(stream, body_encoding, separator, body, price_indices)) is None:
        return None
    symbols = header.symbols and (header.symbols + [""] * len(names))[: len(names)]
    legacy_encoding = _get_legacy_encoding(detected_encoding, encoding)
    return Cells(columns, names, symbols, separator == ";", header.notes, legacy_encoding)


def _check_stream_size(stream: IO[bytes] | gzip.GzipFile) -> tuple[int, int]:
    """Check and return the cell and byte counts, in constant memory, as a compressed file's are unknown. Rewind."""
    counts, cell_count = Counter[str](), 0
    while block := stream.read(2**18):
        codes = np.frombuffer(block, np.uint8)
        for character in "\n\r" + _SEPARATORS:
            if ord(character) in block:
                counts[character] += int(np.count_nonzero(codes == ord(character)))
        line_count, cell_count = max(counts["\n"], counts["\r"]), max(counts[separator] for separator in _SEPARATORS)
        check_size(row_count=line_count - HEAD_ROW_COUNT, cell_count=cell_count, byte_count=stream.tell())
    byte_count = stream.tell()
    stream.seek(0)
    return cell_count, byte_count


def _normalize_text(text: str) -> str:
    """Unify the line ends, and remove a byte order mark and end-of-file padding. Reject markup."""
    text = text.replace("\r\n", "\n").replace("\r", "\n").lstrip("\ufeff").rstrip("\x00\x1a")
    if re.match(_MARKUP_PATTERN, text[:1000]):
        raise DataError(f"it is a web page or JSON, not a table: {' '.join(text[:120].split())}. Export it as CSV.")
    return text


def _parse_delimited_text(text: str) -> Cells:
    text = _normalize_text(text)
    rows = _parse_head_rows(text, separator := _infer_separator(text))
    is_one_column = text.startswith('"') and [len(row) for row in _parse_head_rows(text, ",")[:1]] == [1]
    if is_one_column and not any(map(is_data_row, rows)):
        # A spreadsheet that did not split the lines saves each as one quoted cell. Remove that level of quoting.
        text = "\n".join(",".join(row) for row in _iterate_rows(text, ","))
        rows = _parse_head_rows(text, separator := _infer_separator(text))
    header = _pad_header_for_row_names(find_header(rows), rows)
    column_count = len(header.names) if header.names else max(map(len, rows), default=1)
    # Excel writes a separator for every column that was ever formatted.
    last_filled_index = max((index for row in rows for index, cell in enumerate(row) if cell), default=0)
    column_count = min(column_count, last_filled_index + _MAX_EMPTY_COLUMNS)
    text, notes = _drop_truncated_last_line(text, separator, column_count)
    grid = _parse_grid(text, separator, column_count + 1)  # the extra column reveals rows that are too long
    _reject_overlong_rows(grid.iloc[header.data_start :], separator)
    if len(grid) < text.count("\n"):
        _reject_quoted_rows(grid, separator)
    cells = header.extract_cells(grid.iloc[:, :column_count])
    return replace(cells, has_semicolons=separator == ";", notes=(*cells.notes, *notes))


def _iterate_rows(text: str, separator: str) -> Iterator[list[str]]:
    return csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)


def _parse_head_rows(text: str, separator: str, row_count: int = HEAD_ROW_COUNT) -> Rows:
    try:
        return list(islice(_iterate_rows(text[:_MAX_HEAD_BYTES], separator), row_count))
    except csv.Error:  # with the wrong separator, a wide table's line exceeds csv's field size limit
        return []


def _infer_separator(text: str) -> str:
    """The separator that yields the most data rows, and on a tie the most rows of equal length."""
    rows = {separator: _parse_head_rows(text, separator, 60) for separator in _SEPARATORS + " "}
    check_size(column_count=max((len(row) for separator in _SEPARATORS for row in rows[separator]), default=0))
    data_row_counts = {separator: sum(map(is_data_row, rows[separator])) for separator in rows}
    equal_length_counts = {
        separator: max(Counter(len(row) for row in rows[separator] if len(row) > 1).values(), default=0)
        for separator in rows
    }
    best = max(_SEPARATORS, key=lambda separator: (data_row_counts[separator], equal_length_counts[separator]))
    # Spaces also occur inside dates and after other separators, so they count only if no other yields a data row.
    return " " if not data_row_counts[best] and equal_length_counts[best] < data_row_counts[" "] else best


def _pad_header_for_row_names(header: Header, rows: Rows) -> Header:
    """Prepend an empty name if the header is one cell short: R writes no name for its column of row names."""
    names, data_rows = header.names, [row for row in rows[header.data_start :] if is_data_row(row)]
    if not names or not data_rows or any(len(row) != len(names) + 1 or not row[-1] for row in data_rows):
        return header
    date_indices = [index for index, name in enumerate(names) if "date" in rank_roles(name)]
    return header if date_indices and is_date(data_rows[0][date_indices[0]]) else replace(header, names=["", *names])


def _drop_truncated_last_line(text: str, separator: str, column_count: int) -> tuple[str, tuple[str, ...]]:
    """Return `text` and notes. An interrupted download ends in a short line, whose last number may have lost digits."""
    last_newline = text.rfind("\n")
    last_line = text[last_newline + 1 :]
    previous_line = text[text.rfind("\n", 0, max(last_newline, 0)) + 1 : last_newline]
    last_row, previous_row = (next(_iterate_rows(line, separator), []) for line in (last_line, previous_line))
    # A line that ends in a date, as an open period of membership does, has no number that could be incomplete.
    ends_in_date = bool(last_row) and is_date(last_row[-1]) and not is_number(last_row[-1])
    if len(last_row) < column_count <= len(previous_row) and is_data_row(last_row) and not ends_in_date:
        return text[:last_newline], (f"Dropped the last line, which is cut short: {last_line[:60]}",)
    return text, ()


def _parse_grid(text: str, separator: str, column_count: int) -> pd.DataFrame:
    """Every cell as a string, with each row padded or truncated to `column_count`."""
    labels = separator.join(map(str, range(column_count)))
    if separator * _MAX_EMPTY_COLUMNS in text:
        text = "\n".join(line.rstrip(separator) for line in text.split("\n"))
    content, code = f"{labels}\n{text}".encode(), ord(separator)
    # pd.read_csv pads each line to the longest before it. A run of spaces is one separator, so spaces are not counted.
    width = column_count - 1 if separator == " " else max(line.count(code) for line in io.BytesIO(content))
    check_size(column_count=width)
    check_text_size(cell_count=width * text.count("\n"))
    chunks = pd.read_csv(
        io.BytesIO(content),
        sep=separator,
        usecols=range(column_count),
        index_col=False,
        dtype="str",
        na_filter=False,
        skipinitialspace=True,
        skip_blank_lines=False,
        chunksize=max(_CELLS_PER_CHUNK // column_count, 1000),
    )
    return pd.concat(chunks, ignore_index=True)


def _reject_overlong_rows(grid: pd.DataFrame, separator: str) -> None:
    """A number in the extra last column of `grid` means that the row's cells are shifted, so its close is wrong."""
    for _, row in grid[grid.iloc[:, -1] != ""].head(HEAD_ROW_COUNT).iterrows():
        if is_number(row.iloc[-1]) and is_data_row(list(row)):
            raise DataError(
                f"the row {separator.join(row)[:80]} has more cells than the header. "
                "Put numbers that contain the separator in quotes, or name every column."
            )


def _reject_quoted_rows(grid: pd.DataFrame, separator: str) -> None:
    """Two stray quotation marks turn the lines between them into one cell."""
    for _, column in grid.items():
        for cell in column[column.str.contains("\n", regex=False)].head(HEAD_ROW_COUNT):
            lines = cell.split("\n")[1:HEAD_ROW_COUNT]
            if line := next((line for line in lines if is_data_row(line.split(separator))), None):
                raise DataError(f"the row {line[:80]} is inside a quoted cell. Remove the stray quotation marks.")
