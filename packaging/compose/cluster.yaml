# Three nodes with etcd and MinIO, to try a cluster on one machine:
#     docker compose --file packaging/compose/cluster.yaml up
# All share one network, so the addresses that lookups give out work both among the nodes and on the host.
name: ebbline-cluster

x-node: &node
  build: ../..
  image: ebbline
  network_mode: service:etcd
  depends_on: [etcd, minio]
  # A node stops if etcd or the bucket is not up yet.
  restart: unless-stopped

x-settings: &settings
  EBBLINE_ETCD: http://127.0.0.1:2379
  EBBLINE_OBJECT_STORE: s3://ebbline/cluster
  EBBLINE_ADVERTISED_ADDRESS: 127.0.0.1
  AWS_ENDPOINT_URL: http://127.0.0.1:9000
  AWS_ALLOW_HTTP: "true"
  AWS_ACCESS_KEY_ID: ebbline
  AWS_SECRET_ACCESS_KEY: only-for-trying

services:
  etcd:
    image: quay.io/coreos/etcd:v3.4.16
    command:
      - etcd
      - --data-dir=/data
      - --listen-client-urls=http://127.0.0.1:2379
      - --advertise-client-urls=http://127.0.0.1:2379
      - --listen-peer-urls=http://127.0.0.1:2380
    ports: ["127.0.0.1:6650-6652:6650-6652", "127.0.0.1:8080-8082:8080-8082"]
    volumes: ["etcd:/data"]
  minio:
    image: minio/minio:RELEASE.2025-01-20T14-49-07Z
    network_mode: service:etcd
    # The directory becomes the bucket.
    entrypoint: [sh, -c, "mkdir -p /data/ebbline && exec minio server --address 127.0.0.1:9000 /data"]
    environment:
      MINIO_ROOT_USER: ebbline
      MINIO_ROOT_PASSWORD: only-for-trying
      MINIO_BROWSER: "off"
      MINIO_UPDATE: "off"
    volumes: ["bucket:/data"]
  node1:
    <<: *node
    environment: { <<: *settings, EBBLINE_PORT: "6650", EBBLINE_HTTP_PORT: "8080", EBBLINE_ADMIN_URL: "127.0.0.1:8080" }
  node2:
    <<: *node
    environment: { <<: *settings, EBBLINE_PORT: "6651", EBBLINE_HTTP_PORT: "8081", EBBLINE_ADMIN_URL: "127.0.0.1:8081" }
  node3:
    <<: *node
    environment: { <<: *settings, EBBLINE_PORT: "6652", EBBLINE_HTTP_PORT: "8082", EBBLINE_ADMIN_URL: "127.0.0.1:8082" }
volumes:
  etcd:
  bucket:
