"""Parsing price tables from files and DataFrames. Input that is ambiguous is rejected, never guessed.

The stages, in order:

1. `files`: container, encoding and separator; a file becomes rows of text, within the sizes in `file_limits`.
   `regular_text` reads the body of a file whose rows all have the same length.
2. `headers`: locates the header among those rows, or flattens a DataFrame, and returns `Cells`.
3. `layouts`: assigns roles to the columns (date, symbol, close, ...), and returns a `Layout`.
4. `price_table`: splits the table by symbol, and extracts one symbol's `RawBars`. `symbol_evidence` checks that
   split against the values.

The parsers that the stages share:

- `column_names`: the recognised names of each role. Add a column name to `_ROLE_NAMES`.
- `date_formats`: the formats of a single date. Add a date format to `parse_day_candidates`, or a language to
  `_MONTH_NAMES`.
- `dates`: whole columns of dates: day/month order, times of day, ROC years, Unix time and Excel serial numbers.
- `time_zones`: intraday times whose UTC offset changes.
- `changes`: the unit of a change or percent-change column.
- `numbers`: decimal marks, thousands separators, currency signs and magnitude suffixes.
"""
