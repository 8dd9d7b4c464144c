"""Real PySpark against the real binary, and the examples of the batch manuals."""

import fcntl
import os
import signal
import subprocess
import sys
from pathlib import Path

import pyarrow as pa
import pytest
from pyspark import TaskContext
from pyspark.sql import SparkSession
from pyspark.sql import functions as F

import ostraca
from manual import blocks
from ostraca.spark import OstracaDataSource
from ostraca.spark.options import Options
from ostraca.spark.writer import Writer
from rig import BUILD, OSTRACA


@pytest.fixture(scope="module")
def spark(tmp_path_factory):
    folder = tmp_path_factory.mktemp("spark")
    settings = {
        "spark.master": "local[2,2]",  # two threads, and two attempts of a task
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1",
        "spark.local.dir": str(folder),
        "spark.sql.warehouse.dir": str(folder / "warehouse"),
        "spark.sql.shuffle.partitions": "2",
        "spark.sql.execution.arrow.maxRecordsPerBatch": "100",
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
        patch.setenv("PYSPARK_PYTHON", sys.executable)
        with SparkSession.builder.config(map=settings).getOrCreate() as session:
            session.dataSource.register(OstracaDataSource)
            yield session


@pytest.fixture
def client(node):
    splits = [f"--split={n:04}" for n in (250, 500, 750)]
    node.run("table", "create", "t", "-f", "f", *splits)
    return ostraca.Client(node.address)


def numbers(spark, count=1000):
    keys = F.format_string("%04d", "id").alias("row_key")
    return spark.range(count, numPartitions=3).select(keys, F.col("id").alias("n"))


def load_numbers(client):
    rows = pa.table({"id": [f"{n:04}" for n in range(1000)], "n": range(1000)})
    client.load("t", rows, key="id", family="f")


def reader(spark, node, **options):
    return spark.read.format("ostraca").options(endpoint=node.address, **options)


def save(frame, node, mode, source="ostraca"):
    options = {"endpoint": node.address, "key": "row_key", "family": "f"}
    frame.write.format(source).options(**options).mode(mode).save("t")


def stored_numbers(client):
    return list(map(int, client.scan("t").to_table()["value"].to_pylist()))


def sstables(store):
    return set((store / "data").iterdir())


def assert_nothing_leaks(node, store):
    node.run("gc")
    report = subprocess.check_output([OSTRACA, "fsck", "--store", store], text=True)
    assert "leaked" not in report


def test_both_shapes_are_read(spark, node, client):
    load_numbers(client)
    node.run("put", "t", "0011", "f:note=odd")
    node.run("put", "t", "001x", "f:note=alone")

    cells = reader(spark, node, start="0011", end_base64="MDAxMg==").load("t").collect()
    assert [(c.row_key, c.qualifier, c.value) for c in cells] == [
        (b"0011", b"n", b"11"),
        (b"0011", b"note", b"odd"),
    ]

    listed = reader(spark, node, columns="n=f:n int32, f:note", prefix="001").load("t")
    assert listed.dtypes == [("row_key", "binary"), ("n", "int"), ("f:note", "binary")]
    assert [row.n for row in listed.select("n").collect()] == [*range(10, 20), None]

    typed = reader(spark, node, family="f", key="id", start="0019", end="0020")
    rows = typed.schema("note string, id string, n long").load("t").collect()
    assert rows == [(None, "0019", 19), ("alone", "001x", None)]

    assert reader(spark, node, prefix="none").load("t").count() == 0


def test_a_misspelt_option_is_refused():
    with pytest.raises(ValueError, match="unknown option prefx"):
        Options.for_reading({"path": "t", "prefx": "a"})


def test_overwrite_replaces_the_rows(spark, node, client):
    load_numbers(client)
    save(numbers(spark, 2), node, "overwrite")  # one of the three tasks has no rows
    assert stored_numbers(client) == [0, 1]


def test_killed_and_repeated_tasks_show_every_row_once(spark, node, client, tmp_path):
    class Unlucky(Writer):
        def write(self, iterator):
            task = TaskContext.get()
            # With a timestamp of its own, a stray part would show as a second version.
            self._timestamp_micros = 1000 * (1 + task.taskAttemptId())
            fate = None if task.attemptNumber() else task.partitionId()

            def die():
                (tmp_path / f"died-{fate}").touch()
                os.kill(os.getpid(), signal.SIGKILL)

            def batches():
                for number, batch in enumerate(iterator):
                    if fate == 0 and number == 2:
                        die()
                    yield batch

            message = super().write(batches())
            if fate == 1:
                die()
            return message

    class UnluckySource(OstracaDataSource):
        @classmethod
        def name(cls):
            return "unlucky"

        def writer(self, schema, overwrite):
            return Unlucky(Options.for_writing(self.options), overwrite)

    spark.dataSource.register(UnluckySource)
    node.run("put", "t", "older", "f:n=-1")
    save(numbers(spark), node, "append", source="unlucky")
    assert {path.name for path in tmp_path.glob("died-*")} == {"died-0", "died-1"}
    assert stored_numbers(client) == [*range(1000), -1]
    assert_nothing_leaks(node, tmp_path / "store")


def test_a_job_that_fails_changes_nothing(spark, node, client, tmp_path):
    node.run("put", "t", "older", "f:n=-1")
    node.run("flush", "t")
    before = sstables(tmp_path / "store")
    last_fails = F.when(F.col("n") == 999, F.raise_error("bad row")).otherwise(
        F.col("n")
    )
    with pytest.raises(Exception, match="bad row"):
        save(numbers(spark).withColumn("n", last_fails), node, "overwrite")
    assert stored_numbers(client) == [-1]
    assert_nothing_leaks(node, tmp_path / "store")
    assert sstables(tmp_path / "store") == before


def test_a_job_reads_one_snapshot_of_a_changing_table(spark, node, client, tmp_path):
    load_numbers(client)
    command, endpoint = str(OSTRACA), f"--endpoint={node.address}"

    def disturb(batches):
        """Later tasks start only after earlier ones have changed the table."""
        task = TaskContext.get().partitionId()
        yield next(batches)
        with (tmp_path / "turn").open("w") as turn:
            fcntl.flock(turn, fcntl.LOCK_EX)
            for step in (
                ["put", "t", f"099{task}", "f:n=-1"],
                ["put", "t", f"099{task}-new", "f:n=-1"],
                ["delete", "t", "--yes", "--prefix", f"08{task}"],
                ["split", "t", f"09{task}"],
                ["compact", "t", "--major"],
                ["gc"],
            ):
                subprocess.run([command, *step, endpoint], check=True, timeout=120)
        yield from batches

    rows = reader(spark, node, columns="n=f:n int64", splits=4).load("t")
    read = rows.mapInArrow(disturb, rows.schema).collect()
    assert [row.n for row in read] == list(range(1000))
    assert stored_numbers(client).count(-1) > 4, "fewer than three tasks ran"


@pytest.mark.parametrize("page", ["python.md", "batch.md"])
def test_the_examples_of_a_manual_run(spark, node, tmp_path, monkeypatch, page):
    folders = [str(BUILD), str(Path(sys.executable).parent), os.environ["PATH"]]
    monkeypatch.setenv("PATH", os.pathsep.join(folders))
    monkeypatch.setenv("BIGTABLE_EMULATOR_HOST", node.address)
    # Spark started before this node did, so its workers have to be told.
    workers = spark.sparkContext.environment
    monkeypatch.setitem(workers, "BIGTABLE_EMULATOR_HOST", node.address)
    monkeypatch.chdir(tmp_path)

    examples = blocks(f"docs/{page}", "sh", "python")
    names = {}
    for number, (language, code) in enumerate(examples, 1):
        if language == "sh":
            shell = ["bash", "-euo", "pipefail", "-c", code]
            subprocess.run(shell, check=True, timeout=120)
        else:
            exec(compile(code, f"{page}, block {number}", "exec"), names)  # noqa: S102
    names.clear()
