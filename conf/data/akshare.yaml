source: akshare
symbol: null # an A-share such as "600519", an index such as sh000300, or a list of them
weights: null # in place of symbol, a portfolio that is rebalanced each bar, such as {"600519": 0.5, "000858": 0.5}
members: null # for target=rank: a file of symbol,start,end that says which symbols are in the universe on each date
start: null # first date, such as 2015-01-01
end: null # last date, inclusive
interval: null # daily, weekly or monthly; null: daily
adjust: true # preserves daily returns; false: unadjusted; qfq or hfq: the provider's adjustments, which distort returns
splits: error # keep: accept a jump that looks like a bad price as a real move
features: [] # other tickers, whose returns are inputs for the learners
feature_lag: 1 # above 1, delays their returns by one bar less than this
suspended: drop # drop or keep days that repeat the previous close with no trading
