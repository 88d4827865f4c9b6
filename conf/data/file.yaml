source: file
path: null # a CSV, TSV, xlsx or Parquet file, or a directory of them
symbol: null # one symbol or a list, from the table or the directory's file names; null: all
weights: null # in place of symbol, a portfolio that is rebalanced each bar, such as {KO: 0.5, PEP: 0.5}
members: null # for target=rank: a file of symbol,start,end that says which symbols are in the universe on each date
start: null # first date, such as 2015-01-01
end: null # last date, inclusive
interval: null # resample to daily, weekly or monthly; null: as in the file
adjust: true # by the file's adjusted close, previous close or change column; false: the unadjusted close
splits: error # for a jump that looks like an unadjusted split: error, adjust, or keep it as a real move
keep_until: null # jumps up to this date are real moves, and splits applies to later ones
features: [] # inputs for the learners: numeric columns, or other symbols of the directory or table, for their returns
feature_lag: 1 # bars by which a column is delayed. A symbol's return is delayed by one bar less.
suspended: drop # drop or keep days that repeat the previous close with no trading
calendar: null # an exchange-calendars code such as XNYS; null: inferred from the symbol or the holidays
calendars: null # the exchanges of the symbols in features, such as {CSI300: XSHG}; null: inferred

# Overrides of the format inference. null: infer.
layout: auto # wide: every numeric column is a symbol
date_column: null # a column name or 1-based position
close_column: null # as date_column
symbol_column: null # as date_column
date_format: null # dayfirst, monthfirst, yearfirst, or a strptime format such as "%d/%m/%y"
decimal: null # point or comma
encoding: null # such as gbk or cp1252
sheet: null # a worksheet name; null: the first that has prices
duplicates: null # first or last: the row to keep where one date has different closes; null: raise an error
