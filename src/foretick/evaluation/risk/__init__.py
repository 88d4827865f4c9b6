"""Value-at-risk (VaR) and expected shortfall (ES) of the log return over a run's whole horizon."""
