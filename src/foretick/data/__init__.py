"""Market data: from a file, a DataFrame or a service to the validated bars that models receive.

    DataRequest -> sources/ (and readers/) -> RawBars -> validation -> Prices -> Target.make_bars -> Bars

- `prices`: `DataRequest`, the `data` config group, and `Prices`, the result of loading it.
- `sources/`: `load`, the entry point, and the clients of the online services. Add a source there.
- `readers/`: infers the format of a file or DataFrame. Add a date format or a column name there.
- `validation`: `RawBars`, and the rules that adjust, drop or reject rows.
- `date_checks`: rejects mistyped dates and mixed bar intervals.
- `stock_splits`: distinguishes unadjusted splits and bad prices from real moves.
- `corporate_actions`: adjusts by a table's previous close, and applies `data.splits`.
- `anomalies`: checks that only report: long gaps, unchanged closes, features that leak.
- `resampling`: infers the bar interval, and aggregates to days, weeks or months.
- `calendars`: exchange calendars, and the dates of future bars.
- `markets`: identifies a symbol's market, and `closing_times` says when each of its bars is known.
- `symbol_features`: joins another symbol's returns, as known at each close.
- `portfolios`: builds the series of `data.weights`, which `symbol_mappings` parses.
- `targets`: derives the series to forecast from a price table.
- `bars`: `Bars`, the input of every model, and the array type aliases.
- `indicators`: technical indicators, as inputs of the learners.
"""
