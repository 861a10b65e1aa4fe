# A lake for development on one machine: Spark with Jupyter, MinIO, a catalog in PostgreSQL, and Kafka.
#   docker compose -f docker/compose.yaml up --build
# Jupyter prints its address and token in the log. The default passwords are public, so ports stay on loopback.
name: spark-ice

services:
  spark:
    build:
      context: ..
      dockerfile: docker/Dockerfile
    init: true
    environment:
      SPARK_ICE_CONFIG: /etc/spark-ice/spark-ice.toml
      CATALOG_PASSWORD: &catalog-password ${CATALOG_PASSWORD:-local-catalog-password}
      S3_ACCESS_KEY: &access-key ${S3_ACCESS_KEY:-local-access-key}
      S3_SECRET_KEY: &secret-key ${S3_SECRET_KEY:-local-secret-key}
      KAFKA_BOOTSTRAP_SERVERS: kafka:19092
      AWS_EC2_METADATA_DISABLED: "true"
    ports:
      - 127.0.0.1:8888:8888 # Jupyter
      - 127.0.0.1:4040:4040 # Spark's UI
    volumes:
      - ./spark-ice.toml:/etc/spark-ice/spark-ice.toml:ro
      - home:/home/ice # your notebooks, and the jars that the first session downloads
    depends_on:
      minio: { condition: service_healthy }
      catalog: { condition: service_healthy }
      kafka: { condition: service_healthy }

  minio:
    image: minio/minio:RELEASE.2025-01-20T14-49-07Z
    # On a single drive, MinIO takes a top-level folder for a bucket.
    entrypoint: [sh, -c, "mkdir -p /data/warehouse && exec minio server /data --console-address :9001"]
    environment:
      MINIO_ROOT_USER: *access-key
      MINIO_ROOT_PASSWORD: *secret-key
      MINIO_UPDATE: "off"
    ports:
      - 127.0.0.1:9000:9000 # S3
      - 127.0.0.1:9001:9001 # the console
    volumes:
      - objects:/data
    healthcheck:
      test: [CMD, mc, ready, local]
      interval: 3s
      retries: 20

  catalog:
    image: postgres:17
    environment:
      POSTGRES_DB: iceberg
      POSTGRES_USER: iceberg
      POSTGRES_PASSWORD: *catalog-password
    ports:
      - 127.0.0.1:5432:5432
    volumes:
      - catalog:/var/lib/postgresql/data
    healthcheck:
      # Over TCP, because the server that the image runs while it sets up listens only on a socket file.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=iceberg]
      interval: 3s
      retries: 20

  kafka:
    image: apache/kafka:4.1.0
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: INSIDE://:19092,OUTSIDE://:9092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: INSIDE://kafka:19092,OUTSIDE://127.0.0.1:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INSIDE:PLAINTEXT,OUTSIDE:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_LOG_DIRS: /var/lib/kafka/data
    ports:
      - 127.0.0.1:9092:9092
    volumes:
      - topics:/var/lib/kafka/data
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "localhost:19092", --list]
      interval: 10s
      timeout: 20s
      retries: 12

volumes:
  home:
  objects:
  catalog:
  topics:
