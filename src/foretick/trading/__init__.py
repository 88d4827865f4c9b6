"""Trading stored forecasts: strategies, the simulator and performance statistics."""
