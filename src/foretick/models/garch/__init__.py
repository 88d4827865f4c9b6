"""GARCH, GJR and EGARCH volatility models."""

from foretick.models.garch.model import Garch

__all__ = ["Garch"]
