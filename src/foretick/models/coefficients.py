"""The coefficient table that ARIMA and GARCH report."""

import math
from collections.abc import Iterable

import numpy as np
import pandas as pd

from foretick.data.bars import Floats


def make_coefficient_table(terms: Iterable[str], estimates: Floats, variances: Floats) -> pd.DataFrame:
    """One row per term, with a two-sided z-test. The test is NaN where the estimate's variance is not positive."""
    errors = np.sqrt(np.where(variances > 0, variances, np.nan))
    z = estimates / errors
    p_values = [math.erfc(abs(score) / math.sqrt(2)) for score in z]
    return pd.DataFrame({"term": list(terms), "estimate": estimates, "std_error": errors, "z": z, "p_value": p_values})
