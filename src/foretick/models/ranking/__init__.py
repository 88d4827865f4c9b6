"""The `Ranker` interface, the feature library and the built-in models of `target=rank`."""
