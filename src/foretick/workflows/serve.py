"""The `serve` command: serve the champion with MLflow's model server."""

import logging
import os
from contextlib import ExitStack

from foretick.errors import StoreError
from foretick.orchestration.registry_steps import find_members_file, make_gate_notes
from foretick.tracking.pyfunc import MEMBERS_VARIABLE, SPLITS_VARIABLE
from foretick.tracking.registry import Registry
from foretick.tracking.saved_models import load_predictor
from foretick.tracking.server_process import LOOPBACK, run_model_server, validate_port
from foretick.tracking.store import open_store


def serve(name: str, port: int = 5001, *, splits: str | None = None) -> None:
    """Serve the current champion on the loopback address until interrupted. Later promotions need a restart.

    `splits` overrides the run's `data.splits`.
    """
    with open_store(create=False, allow_read_only=True) as store:
        champion = Registry(store, name).require_champion()
        # Report a load error or an invalid `splits` here instead of in the server's log.
        run_spec = load_predictor(store, champion.model_id).resolve_split_policy(splits).run_spec
    variables = {SPLITS_VARIABLE: splits, MEMBERS_VARIABLE: find_members_file(store.workspace, run_spec)}
    validate_port(port)
    for note in make_gate_notes(name, champion):
        logging.getLogger("foretick").warning("Note: %s", note)
    logging.getLogger("foretick").warning(
        "Serving %s version %s. Post bars to http://%s:%s/invocations. Ctrl-C stops it.",
        name,
        champion.number,
        LOOPBACK,
        port,
    )
    with ExitStack() as stack:
        for variable, value in variables.items():
            if value:  # the server process inherits it
                os.environ[variable] = str(value)
                stack.callback(os.environ.pop, variable)
        exit_status = run_model_server(f"models:/{name}/{champion.number}", port, store.workspace)
    if exit_status:
        raise StoreError(f"MLflow's model server exited with status {exit_status}. See its messages above.")
