"""Feast's online store, through the commands that examples/README.md gives."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pyarrow.parquet as pq
from feast import FeatureStore
from google.cloud import bigtable
from google.cloud.bigtable.column_family import MaxVersionsGCRule

REPOSITORY = Path("repository")
FEATURES = ("celsius", "sky", "gusts", "battery", "iced")
INSTANCE = bigtable.Client(project="local", admin=True).instance("local")


def run(*command):
    return subprocess.check_output(command, cwd=REPOSITORY, text=True)


def readings(day):
    rows = pq.read_table(REPOSITORY / "data/readings.parquet").to_pylist()
    found = {row["station_id"]: row for row in rows if row["at"].day == day}
    assert len(found) == 1000
    return found


def assert_lookup_gives(known, stations):
    lines = run("python", "lookup.py", *map(str, stations)).splitlines()
    assert [json.loads(line) for line in lines] == [
        {"station_id": station}
        | {name: known.get(station, {}).get(name) for name in FEATURES}
        for station in stations
    ]


def write():
    # Feast writes beside its definitions, so the example is run outside the checkout.
    shutil.copytree(
        Path(os.environ["EXAMPLES"], "feature-store"),
        REPOSITORY,
        ignore=shutil.ignore_patterns(".venv", "data"),
    )
    run("python", "history.py")
    run("feast", "apply")
    run("feast", "materialize", "2026-01-01", "2026-01-02")
    assert_lookup_gives(readings(1), range(1000))
    run("feast", "materialize", "2026-01-02", "2026-01-03")
    run("feast", "materialize", "2026-01-01", "2026-01-04")


def read_and_remove():
    run("feast", "apply")
    latest = readings(3)
    # Feast reads both views in one call up to 1,024 entities, and apart above that.
    assert_lookup_gives(latest, [5000, *reversed(range(1000)), 7])
    assert_lookup_gives(latest, range(1100))

    entities = [{"station_id": station} for station in range(1000)]
    response = FeatureStore(str(REPOSITORY)).get_online_features(["air:sky"], entities)
    columns = response.to_dict(include_event_timestamps=True)
    assert columns["sky"] == [latest[station]["sky"] for station in range(1000)]
    assert columns["sky__ts"] == [latest[0]["at"].timestamp()] * 1000

    (table,) = INSTANCE.list_tables()
    assert table.table_id == "weather.station"
    assert table.list_column_families()["features"].gc_rule == MaxVersionsGCRule(2)
    run("feast", "teardown")


def stay_removed():
    assert INSTANCE.list_tables() == []
    run("feast", "apply")
    assert_lookup_gives({}, range(1000))
