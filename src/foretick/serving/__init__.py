"""Serving a saved model: live forecasts, the promotion gate and monitoring."""
