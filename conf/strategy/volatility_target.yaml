name: volatility_target
cost_bps: 10 # basis points of the value of each purchase and each sale
delay: 1 # bars from a forecast's origin to the close at which it is traded
annual_volatility: 0.15 # the portfolio's target, as a fraction
max_leverage: 1 # the largest weight; borrowing above 1 is free
tolerance: 0.2 # no trade while the weight is within this fraction of its target
