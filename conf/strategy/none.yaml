# No strategy: the forecasts are scored, and not traded.
