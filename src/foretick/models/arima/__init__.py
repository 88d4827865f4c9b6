"""ARIMA by exact maximum likelihood, on a Numba kernel."""

from foretick.models.arima.model import Arima
from foretick.models.arima.order_selection import suggest_orders

__all__ = ["Arima", "suggest_orders"]
