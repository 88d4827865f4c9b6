"""Grouping, ranking and testing stored forecasts. Nothing is refitted."""
