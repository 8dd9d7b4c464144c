"""Two feature views of one entity, which Feast keeps in one Bigtable table."""

from feast import Entity, FeatureView, Field, FileSource, ValueType
from feast.types import Array, Bool, Float64, Int64, String

station = Entity(name="station", join_keys=["station_id"], value_type=ValueType.INT64)
readings = FileSource(
    name="readings", path="data/readings.parquet", timestamp_field="at"
)

air = FeatureView(
    name="air",
    entities=[station],
    source=readings,
    schema=[
        Field(name="celsius", dtype=Float64),
        Field(name="sky", dtype=String),
        Field(name="gusts", dtype=Array(Int64)),
    ],
)

health = FeatureView(
    name="health",
    entities=[station],
    source=readings,
    schema=[Field(name="battery", dtype=Int64), Field(name="iced", dtype=Bool)],
)
