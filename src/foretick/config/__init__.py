"""Hydra composition and the validated settings. The only importer of Hydra."""
