name: long_short
cost_bps: 10 # basis points of the value of each purchase and each sale
delay: 1 # bars from a forecast's origin to the close at which it is traded
threshold_bps: 0 # the position is kept while the expected return is within this of zero
