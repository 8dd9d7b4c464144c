"""Makes up the readings that `feast materialize` copies to Bigtable."""

import random
from datetime import UTC, datetime
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq


def reading(station_id: int, day: int) -> dict[str, object]:
    return {
        "station_id": station_id,
        "at": datetime(2026, 1, day, 12, tzinfo=UTC),
        "celsius": round(random.uniform(-20, 35), 1),
        "sky": random.choice(["clear", "cloud", "rain", "snow"]),
        "gusts": random.choices(range(120), k=3),
        "battery": random.randrange(101),
        "iced": random.random() < 0.2,
    }


def main() -> None:
    random.seed(0)
    rows = [reading(station_id, day) for station_id in range(1000) for day in (1, 2, 3)]
    data = Path(__file__).with_name("data")
    data.mkdir(exist_ok=True)
    pq.write_table(pa.Table.from_pylist(rows), data / "readings.parquet")


if __name__ == "__main__":
    main()
