project: weather
provider: local
registry: data/registry.db
entity_key_serialization_version: 3
offline_store:
  type: file
online_store:
  type: bigtable
  project_id: local
  instance: local
