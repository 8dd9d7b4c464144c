"""The class that Spark is given."""

from pyspark.sql.datasource import DataSource
from pyspark.sql.types import StructType

from ostraca.spark.options import Options
from ostraca.spark.reader import Reader, infer_schema
from ostraca.spark.writer import Writer


class OstracaDataSource(DataSource):
    @classmethod
    def name(cls) -> str:
        return "ostraca"

    def schema(self) -> StructType:
        return infer_schema(Options.for_reading(self.options))

    def reader(self, schema: StructType) -> Reader:
        return Reader(Options.for_reading(self.options), schema)

    def writer(self, schema: StructType, overwrite: bool) -> Writer:
        return Writer(Options.for_writing(self.options), overwrite)
