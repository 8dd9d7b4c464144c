"""Prints the latest features of some stations, as a line of JSON for each."""

import argparse
import json
from pathlib import Path

from feast import FeatureStore

FEATURES = ["air:celsius", "air:sky", "air:gusts", "health:battery", "health:iced"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stations", type=int, nargs="+")
    entities = [{"station_id": number} for number in parser.parse_args().stations]

    store = FeatureStore(repo_path=str(Path(__file__).parent))
    columns = store.get_online_features(FEATURES, entities).to_dict()
    for values in zip(*columns.values(), strict=True):
        print(json.dumps(dict(zip(columns, values, strict=True)), sort_keys=True))


if __name__ == "__main__":
    main()
