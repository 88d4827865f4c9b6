import dataclasses

import faulty_rankers
import pytest

from foretick import testing
from foretick.config.compose import list_group_options
from foretick.errors import LookAheadError
from foretick.models.specs import construct_model, make_spec

RANKER_NAMES = list_group_options("model/rank") + list_group_options("hybrid/rank")
SLOW_NAMES = ("lstm", "sklearn", "lightgbm_ridge")


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.integration] * (name in SLOW_NAMES)) for name in RANKER_NAMES]
)
def test_builtin_ranker_passes_conformance_suite(name):
    overrides = ["model.epochs=2"] if name == "lstm" else []
    testing.check_ranker(testing.model_spec(name, "target=rank", *overrides))


@pytest.mark.parametrize("name", list_group_options("model/rank"))
def test_config_has_the_defaults_of_its_class(name):
    spec = testing.model_spec(name, "target=rank")
    model = construct_model(spec)
    assert model == type(model)()
    assert {field.name for field in dataclasses.fields(model)} <= spec.keys()


@pytest.mark.parametrize("name", ["NextCloseFeature", "FullSampleScaling", "NextMembershipFeature", "SurvivalFeature"])
def test_feature_that_reads_later_dates_is_detected(name):
    with pytest.raises(LookAheadError, match=name):
        testing.check_no_look_ahead(make_spec(getattr(faulty_rankers, name)))


@pytest.mark.parametrize(
    ("name", "check", "message"),
    [
        ("UnpurgedLabels", testing.check_no_look_ahead, "the dates after the fit's origin were removed"),
        ("IncompleteState", testing.check_state_round_trip, "saved and loaded"),
        ("UnseededFit", testing.check_seed_determinism, "same seed"),
        ("MutatingFit", testing.check_inputs_unmodified, "modified its `panel`"),
        ("UndeclaredMemory", testing.check_warmup_and_memory, "memory=260"),
        ("ColumnIndexScore", testing.check_warmup_and_memory, "order of the symbols"),
    ],
)
def test_defect_fails_its_check(name, check, message):
    with pytest.raises(AssertionError, match=message):
        check(make_spec(getattr(faulty_rankers, name)))
