"""The model confidence set against `arch`."""

import numpy as np
import pytest
from arch.bootstrap import MCS

from foretick.evaluation.bootstrap import RESAMPLE_COUNT, choose_block_length
from foretick.evaluation.confidence_set import compute_mcs_p_values


@pytest.mark.parametrize(("run_count", "method"), [(2, "r"), (25, "r"), (41, "max"), (120, "max")])
@pytest.mark.parametrize("outlier_scale", [1, 1e4])
def test_p_values_equal_those_of_arch(run_count, method, outlier_scale):
    generator = np.random.default_rng(run_count)
    noise_scales = np.append(outlier_scale, generator.uniform(0.01, 0.5, run_count - 1))
    losses = (generator.standard_t(5, (200, 1)) + noise_scales * generator.normal(size=(200, run_count))) ** 2
    oracle = MCS(losses, 0.1, RESAMPLE_COUNT, choose_block_length(200, 2), method, seed=0)
    oracle.compute()
    assert compute_mcs_p_values(losses, 2).tolist() == oracle.pvalues["Pvalue"].sort_index().tolist()


@pytest.mark.parametrize("run_count", [3, 50])
def test_run_that_is_worse_by_a_constant_is_excluded(run_count):
    losses = np.random.default_rng(0).normal(size=(100, run_count)) ** 2
    losses[:, 1] = losses[:, 0] + 2
    assert compute_mcs_p_values(losses, 1)[1] == 0
