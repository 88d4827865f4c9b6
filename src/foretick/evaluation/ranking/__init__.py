"""Evaluating `target=rank`: the backtest, its look-ahead audit, and cross-sectional metrics."""
