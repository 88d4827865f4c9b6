"""The base class of the results of `runs list` and `models list`."""

from dataclasses import dataclass

import pandas as pd

from foretick.reporting.console import Displayable
from foretick.reporting.table_formats import format_csv


@dataclass(frozen=True)
class Listing(Displayable):
    """`table` has one row per item. Its columns and their types do not depend on the items."""

    table: pd.DataFrame
    notes: list[str]

    def to_csv(self) -> bytes:
        return format_csv(self.table)

    def to_json(self) -> bytes:
        """An array with one object per row. A missing value is null."""
        text = self.table.to_json(orient="records", indent=2, force_ascii=False, double_precision=15)
        return f"{text}\n".encode()
