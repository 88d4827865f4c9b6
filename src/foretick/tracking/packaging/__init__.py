"""The source code that is saved with a model."""
