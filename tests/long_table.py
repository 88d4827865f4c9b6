"""Builds the long table of several symbols."""

import pandas as pd


def concatenate_frames(frames):
    """`frames` maps each symbol to a DataFrame, or to a Series of closes. Each index loses its time zone."""
    tables = (item.to_frame("close") if isinstance(item, pd.Series) else item for item in frames.values())
    naive_tables = (table.tz_localize(None) if getattr(table.index, "tz", None) else table for table in tables)
    return pd.concat(table.assign(symbol=symbol) for symbol, table in zip(frames, naive_tables, strict=True))
