source: yahoo
symbol: null # a Yahoo ticker such as AAPL, ^GSPC or 600519.SS, or a list of them
weights: null # in place of symbol, a portfolio that is rebalanced each bar, such as {KO: 0.5, PEP: 0.5}
members: null # for target=rank: a file of symbol,start,end that says which symbols are in the universe on each date
start: null # first date, such as 2015-01-01
end: null # last date, inclusive
interval: null # daily, weekly or monthly; null: daily
adjust: true # for splits and dividends; false: Yahoo's close, adjusted for splits only
calendar: null # an exchange-calendars code such as XNYS; null: the ticker's exchange
calendars: null # the exchanges of the symbols in features, such as {CSI300: XSHG}; null: inferred
splits: error # keep: accept a jump that looks like a bad price as a real move
features: [] # other tickers, whose returns are inputs for the learners
feature_lag: 1 # above 1, delays their returns by one bar less than this
suspended: drop # drop or keep days that repeat the previous close with no trading
