"""Contract tests: `SqlRegistry` writes and reads what MLflow's own client does."""

import re

from foretick.tracking.registry_records import ClientRegistry, SqlRegistry
from foretick.tracking.store import open_store


def read_rows(connection):
    tables = [name for (name,) in connection.execute("SELECT name FROM sqlite_master WHERE type = 'table'")]
    return {(table, *row) for table in tables for row in connection.execute(f"SELECT * FROM {table}")}


def write_model(store, records, name, model):
    """Return the rows that it adds to any table, with the name and the times replaced by a placeholder."""
    earlier_rows = read_rows(store.connection)
    records.create_model(name)
    for number, tags in enumerate([{"a": "it's 新", "b": "2"}, {"a": "3"}, {}], 1):
        assert records.create_version(name, model.artifact_location, "0" * 32, tags, model.model_id) == number
        records.set_champion_alias(name, 1 + number // 3)
        records.set_model_tag(name, "move", str(number))
        if number == 2:
            records.set_version_tag(name, 2, "a", "4")
    records.delete_version_tag(name, 1, "b")
    store.client.delete_model_version(name, "3")
    assert records.create_version(name, model.artifact_location, "1" * 32, {}, model.model_id) == 4
    texts = map(repr, read_rows(store.connection) - earlier_rows)
    return sorted(re.sub(rf"\b({name}|\d{{13}})\b", "OWN", text) for text in texts)


def test_sql_registry_agrees_with_mlflows_client(workspace):
    with open_store() as store:
        client, experiment_id = store.client, store.get_or_create_experiment("study")
        expected, records = ClientRegistry(client), SqlRegistry(store.connection)
        model, deleted_model = (client.create_logged_model(experiment_id, source_run_id="0" * 32) for _ in range(2))
        assert write_model(store, records, "second", model) == write_model(store, expected, "first", model)

        client.delete_logged_model(deleted_model.model_id)
        client.set_registered_model_alias("first", "challenger", "1")
        client.create_registered_model("it's")
        client.create_model_version("it's", model.artifact_location)
        client.register_prompt("prompt", "text")
        assert records.list_models() == expected.list_models()
        assert [item.champion_number for item in records.list_models()] == [2, None, 2]
        for name in ("first", "it's", "First"):
            assert records.find_model(name) == expected.find_model(name)
            assert records.list_versions(name) == expected.list_versions(name)
        assert records.list_all_versions() == sorted(expected.list_all_versions())
        assert records.find_model("prompt") is expected.find_model("prompt") is None
        assert records.get_version("second", 2) == expected.get_version("second", 2)
        for model_id in (model.model_id, deleted_model.model_id, "m-unknown"):
            assert records.find_logged_model(model_id) == expected.find_logged_model(model_id)
