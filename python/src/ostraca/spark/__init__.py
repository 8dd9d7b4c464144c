"""`format("ostraca")` for PySpark, after `spark.dataSource.register(OstracaDataSource)`."""

from ostraca.spark.source import OstracaDataSource

__all__ = ["OstracaDataSource"]
