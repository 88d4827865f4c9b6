"""The `Forecaster` interface and the built-in models, each in its own module or package."""
