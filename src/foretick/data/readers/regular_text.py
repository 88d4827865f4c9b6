"""Reading the body of a delimited file with Arrow, which is several times faster and smaller than a grid of text.

It applies only if every row has the same number of cells. `files` reads any other file, and reports its defects.
"""

import gzip
import re
from collections.abc import Sequence
from typing import IO

import pandas as pd

from foretick.data.readers.headers import Rows

_DECIMAL_PATTERN = re.compile(r"(-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][-+]?[0-9]+)?)?")
# 1.234 may have a thousands separator, which only the other cells can show.
_CERTAIN_POINT_PATTERN = re.compile(r"\.([0-9]{1,2}|[0-9]{4,})$|\.[0-9]+[eE]")


def read_regular_body(
    stream: IO[bytes] | gzip.GzipFile, encoding: str, separator: str, head_rows: Rows, numeric_indices: Sequence[int]
) -> list[pd.Series] | None:
    """The columns from the position of `stream` on, or None if the rows are irregular. `head_rows` are the first rows.

    A column of plain numbers is float64 if `head_rows` show that its point is a decimal mark or, once another column
    has shown that, if it is among `numeric_indices`. The others are text, as all are if any cell fails to parse.
    """
    import pyarrow
    from pyarrow import csv

    samples = dict(enumerate(zip(*head_rows, strict=True)))
    samples = {index: cells for index, cells in samples.items() if all(map(_DECIMAL_PATTERN.fullmatch, cells))}
    float_indices = {index for index, cells in samples.items() if any(map(_CERTAIN_POINT_PATTERN.search, cells))}
    if float_indices:
        float_indices |= samples.keys() & numeric_indices
    names, offset = [str(index) for index in range(len(head_rows[0]))], stream.tell()
    for indices in (float_indices, set()) if float_indices else (float_indices,):
        types = {name: pyarrow.float64() if int(name) in indices else pyarrow.large_string() for name in names}
        stream.seek(offset)
        try:
            table = csv.read_csv(
                stream,
                csv.ReadOptions(use_threads=False, block_size=2**22, column_names=names, encoding=encoding),
                csv.ParseOptions(delimiter=separator),
                csv.ConvertOptions(column_types=types),
            )
        except ValueError as error:  # ArrowInvalid or UnicodeError
            if "conversion error to double" in str(error):
                continue
            return None
        columns = [column for _, column in table.to_pandas(split_blocks=True, self_destruct=True).items()]
        text_columns = (column for column in columns if column.dtype.kind != "f")
        # A line break in a cell comes from stray quotation marks.
        return None if any(column.str.contains("\n", regex=False).any() for column in text_columns) else columns
    return None
