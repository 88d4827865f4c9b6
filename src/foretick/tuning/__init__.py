"""Hyperparameter search: search spaces, search options and the Optuna study."""

import warnings

# Optuna imports tqdm, which emits this warning in a notebook although no tqdm progress bar is shown.
warnings.filterwarnings("ignore", "IProgress not found")
