"""The outputs that summarize several runs keep the notes of their strategies."""

import pytest

import foretick
from foretick.testing import simulated_prices


@pytest.mark.integration
def test_batch_and_comparison_print_that_the_delay_exceeds_the_horizon(workspace):
    tables = {"AAA": simulated_prices(), "BBB": simulated_prices(seed=1)}
    batch = foretick.train("engine.workers=1", data=tables, model="drift", strategy="long_flat")
    note = "Note: With horizon=1 and strategy.delay=1"
    assert str(batch).count(note) == 1
    assert note in str(foretick.compare(batch))
