"""Google's Spark connector against the cluster at BIGTABLE_EMULATOR_HOST.

Run `mvn` in this folder first, to fetch the connector.
"""

import json
import os
import sys
from pathlib import Path

from pyspark.sql import SparkSession
from pyspark.sql import functions as F

HERE = Path(__file__).resolve().parent
JARS = (HERE / "target/classpath").read_text()
SETTINGS = {
    "spark.master": "local[2]",
    "spark.jars": JARS.replace(os.pathsep, ","),
    # Even for an emulator, the connector looks for Google's metadata server by name.
    "spark.driver.extraJavaOptions": f'-Djdk.net.hosts.file="{HERE / "hosts"}"',
    "spark.ui.enabled": "false",
    "spark.ui.showConsoleProgress": "false",
    "spark.driver.host": "127.0.0.1",
    "spark.driver.bindAddress": "127.0.0.1",
}
ROWS = [(f"row{n:04}", n, "odd" if n % 2 else "even") for n in range(1000)]


def options(table):
    columns = {
        "key": {"cf": "rowkey", "col": "key", "type": "string"},
        "n": {"cf": "data", "col": "n", "type": "long"},
        "parity": {"cf": "data", "col": "parity", "type": "string"},
    }
    catalog = {"table": {"name": table}, "rowkey": "key", "columns": columns}
    return {
        "catalog": json.dumps(catalog),
        "spark.bigtable.project.id": "local",
        "spark.bigtable.instance.id": "local",
    }


def tour(spark):
    def save(frame, table, **more):
        frame.write.format("bigtable").options(**options(table), **more).save()

    def load(table):
        frame = spark.read.format("bigtable").options(**options(table)).load()
        return frame.select("key", "n", "parity")

    def rows(frame):
        return sorted(map(tuple, frame.collect()))

    # The connector cannot split a table, so "sensors" must exist, in four tablets.
    save(spark.createDataFrame(ROWS, ["key", "n", "parity"]), "sensors")
    sensors = load("sensors")
    assert sensors.rdd.getNumPartitions() == 4
    assert rows(sensors) == ROWS
    assert rows(sensors.where("key >= 'row0248' AND key < 'row0252'")) == ROWS[248:252]
    assert rows(sensors.where("key LIKE 'row07%'")) == ROWS[700:800]
    sums = sensors.groupBy("parity").agg(F.sum("n"))
    assert rows(sums) == [("even", 249_500), ("odd", 250_000)]

    create = {"spark.bigtable.create.new.table": "true"}
    save(sensors.where("parity = 'odd'"), "odd", **create)
    assert rows(load("odd")) == ROWS[1::2]


if __name__ == "__main__":
    # Without the variable, the connector would look for credentials and call Google.
    if not os.environ.get("BIGTABLE_EMULATOR_HOST"):
        sys.exit("BIGTABLE_EMULATOR_HOST is not set")
    os.environ |= {"SPARK_LOCAL_IP": "127.0.0.1", "PYSPARK_PYTHON": sys.executable}
    with SparkSession.builder.config(map=SETTINGS).getOrCreate() as session:
        tour(session)
