import pytest
from model_catalog import MODEL_NAMES, MODEL_OVERRIDES

from foretick.testing import CHECKS, model_spec


@pytest.mark.parametrize("check", CHECKS)
@pytest.mark.parametrize("name", MODEL_NAMES)
def test_builtin_model_passes_conformance_check(name, check):
    check(model_spec(name, MODEL_OVERRIDES.get(name, {})))
