name: top_k
cost_bps: 10 # basis points of the value of each purchase and each sale
delay: 1 # bars from a forecast's origin to the close at which it is traded
k: null # the number of holdings; null: a fifth of the members, at most 50
max_replacements: null # holdings that better members may replace on one date; null: a tenth of k, at least 1
delisting_days: null # calendar days without a quote after which a holding is closed; null: 90, or 365 for an A-share
delisting_return: 0 # the return from its last close at which it is closed, such as -0.3
