"""Price sources: files, DataFrames, the built-in indices, Yahoo and AKShare.

- `dispatch`: `load`, `load_frame` and `expand_symbols`, which select the source and validate its bars.
- `composition`: builds one series from several symbols of a source: a portfolio, and symbols as features.
- `symbol_lookup`: tells a source's columns from its symbols.
- `downloads`: the result type, timeouts, retries and error messages that the online sources share.
- `download_cache`: the on-disk cache, and the choice among a source's providers.
- `bar_recovery`: restores the cached bars that a new download lacks.
- `yahoo`: the Yahoo Finance client.
- `listings`: the market and instrument type of a Chinese security code.
- `ashares`: the AKShare client, for Eastmoney and Tencent.
- `adjustment_factors`: recovers return-preserving adjustment factors from their prices.

To add a source, write a module with a `fetch_history` that returns a `downloads.Download`, register a loader for it in
`dispatch._LOADERS`, and add `conf/data/NAME.yaml`.
"""

from foretick.data.sources.dispatch import load

__all__ = ["load"]
