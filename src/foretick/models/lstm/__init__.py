"""The LSTM forecaster. torch and Lightning are imported on first use."""

from foretick.models.lstm.model import Lstm

__all__ = ["Lstm"]
