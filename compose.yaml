# Three nodes that share a volume. They check no tokens, so their ports are on loopback alone.
name: ostraca

x-node: &node
  build: .
  volumes: [data:/data]
  restart: unless-stopped
  # A node that is stopped first hands over its tablets.
  stop_grace_period: 1m

services:
  node1:
    <<: *node
    command: serve --insecure --memory 1GiB --advertise node1:8086
    ports: ["127.0.0.1:8086:8086", "127.0.0.1:8087:8087"]
  node2:
    <<: *node
    command: serve --insecure --memory 1GiB --advertise node2:8086
    ports: ["127.0.0.1:8096:8086"]
  node3:
    <<: *node
    command: serve --insecure --memory 1GiB --advertise node3:8086
    ports: ["127.0.0.1:8106:8086"]

volumes:
  data:
