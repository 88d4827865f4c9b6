"""The `rollback` command: restore a registered model's previous champion."""

from foretick.errors import StoreError
from foretick.tracking.registry import Move, Registry
from foretick.tracking.saved_models import verify_model
from foretick.tracking.store import open_store


def rollback(name: str) -> Move:
    """Restore the champion that the last promotion replaced. This also undoes the refits since that promotion.

    If the champion's alias or version was deleted in MLflow, the latest champion that still exists is restored.
    """
    with open_store(create=False) as store, (registry := Registry(store, name)).make_lock():
        champion = registry.find_champion()
        if not (previous_champion := registry.find_previous_champion()):
            if champion is None:
                raise registry.make_no_champion_error()
            raise StoreError(
                f"{name} has no earlier champion to restore, so version {champion.number} stays. "
                "rollback undoes a promotion together with its refits, and cannot undo a refit alone."
            )
        if not previous_champion.is_foreign:
            verify_model(store, previous_champion.model_id)
        return registry.set_champion("rollback", previous_champion, champion)
