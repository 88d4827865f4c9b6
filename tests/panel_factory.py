"""`Panel` objects for the tests of ranking models."""

from dataclasses import replace

import numpy as np
from simulated_panel import FACTOR_COLUMN, simulate_panel

from foretick.data.panel import Panel


def make_panel(symbol_count, date_count, *, non_members=0.0, **options):
    """A `simulate_panel` universe. A random fraction `non_members` of its bars are outside the universe."""
    table = simulate_panel(symbol_count, date_count, **options)
    table["member"] = np.random.default_rng(1).random(len(table)) >= non_members
    return Panel.from_table(table, [FACTOR_COLUMN] if FACTOR_COLUMN in table else [])


def make_irregular_panel(symbol_count, date_count, **options):
    """A panel with listings, delistings, suspensions and non-members."""
    return make_panel(
        symbol_count, date_count, listings=0.3, delistings=0.2, suspensions=0.03, non_members=0.1, **options
    )


def replace_fields(panel, **fields):
    """`dataclasses.replace`, without the derived arrays of `panel`."""
    return replace(panel, **fields, _root=None, _derived={})
