"""Backtesting: from bars to the forecast table, and from that table to metrics and hypothesis tests."""
