# Written by `bqfl init --compose`. See docs/deployment.md.

x-node: &node
  image: ${BQFL_IMAGE:-bqfl}
  command: [node, /cluster/node]
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  healthcheck:
    test: [CMD, bqfl, status, --check, /cluster/node]
    interval: 15s
    timeout: 10s
    start_period: 60s
  pull_policy: never
  restart: "no"  # a node that you kill stays down
  depends_on:
    setup: {condition: service_completed_successfully}

services:
  # Makes the keys and genesis on first start, from task/task.toml and these variables.
  # Later it prepares more rounds, or the next task if BQFL_TASK is that task's number.
  setup:
    image: ${BQFL_IMAGE:-bqfl}
    pull_policy: build
    build:
      context: "."
      args: [BASE_IMAGE]
    command: init /cluster --in-compose --workers 7 --miners 2
    environment:
      BQFL_DATA_DIR: /cache
      BQFL_TASK: "${BQFL_TASK:-}"
      BQFL_DATA: "${BQFL_DATA:-}"
      BQFL_LABEL: "${BQFL_LABEL:-}"
      BQFL_IGNORE: "${BQFL_IGNORE:-}"
      BQFL_CLASSES: "${BQFL_CLASSES:-}"
      BQFL_STRATEGY: "${BQFL_STRATEGY:-}"
      BQFL_PRESET: "${BQFL_PRESET:-}"
      BQFL_ROUNDS: "${BQFL_ROUNDS:-}"
      BQFL_BYZANTINE: "${BQFL_BYZANTINE:-}"
      BQFL_SPLIT: "${BQFL_SPLIT:-}"
      BQFL_CLASSES_PER_WORKER: "${BQFL_CLASSES_PER_WORKER:-}"
      BQFL_ALPHA: "${BQFL_ALPHA:-}"
      BQFL_START_FROM: "${BQFL_START_FROM:-}"
      BQFL_NETWORK: "${BQFL_NETWORK:-}"
      BQFL_CIRCUIT: "${BQFL_CIRCUIT:-}"
      BQFL_QUBITS: "${BQFL_QUBITS:-}"
      BQFL_LAYERS: "${BQFL_LAYERS:-}"
      BQFL_FREEZE_CIRCUIT: "${BQFL_FREEZE_CIRCUIT:-}"
      BQFL_ENCODING: "${BQFL_ENCODING:-}"
      BQFL_ANTIALIAS: "${BQFL_ANTIALIAS:-}"
      BQFL_READOUT: "${BQFL_READOUT:-}"
      BQFL_DENSITY: "${BQFL_DENSITY:-}"
      BQFL_BATCH_SIZE: "${BQFL_BATCH_SIZE:-}"
      BQFL_LEARNING_RATE: "${BQFL_LEARNING_RATE:-}"
      BQFL_LOCAL_EPOCHS: "${BQFL_LOCAL_EPOCHS:-}"
      BQFL_LOCAL_STEPS: "${BQFL_LOCAL_STEPS:-}"
      BQFL_DEFENCE: "${BQFL_DEFENCE:-}"
      BQFL_ATTACK: "${BQFL_ATTACK:-}"
      BQFL_BLUR: "${BQFL_BLUR:-}"
      BQFL_EPSILON: "${BQFL_EPSILON:-}"
      BQFL_DELTA: "${BQFL_DELTA:-}"
      BQFL_SEED: "${BQFL_SEED:-}"
    volumes:
      - ./task:/task:ro
      - ${BQFL_DATA_DIR:-cache}:/cache
      - setup:/cluster
      - worker-0:/cluster/worker-0
      - worker-1:/cluster/worker-1
      - worker-2:/cluster/worker-2
      - worker-3:/cluster/worker-3
      - worker-4:/cluster/worker-4
      - worker-5:/cluster/worker-5
      - worker-6:/cluster/worker-6
      - miner-0:/cluster/miner-0
      - miner-1:/cluster/miner-1
      - observer:/cluster/observer

  worker-0:
    <<: *node
    volumes: ["worker-0:/cluster/node"]
    ports: ["127.0.0.1:17400:7400"]

  worker-1:
    <<: *node
    volumes: ["worker-1:/cluster/node"]
    ports: ["127.0.0.1:17401:7400"]

  worker-2:
    <<: *node
    volumes: ["worker-2:/cluster/node"]
    ports: ["127.0.0.1:17402:7400"]

  worker-3:
    <<: *node
    volumes: ["worker-3:/cluster/node"]
    ports: ["127.0.0.1:17403:7400"]

  worker-4:
    <<: *node
    volumes: ["worker-4:/cluster/node"]
    ports: ["127.0.0.1:17404:7400"]

  worker-5:
    <<: *node
    volumes: ["worker-5:/cluster/node"]
    ports: ["127.0.0.1:17405:7400"]

  worker-6:
    <<: *node
    volumes: ["worker-6:/cluster/node"]
    ports: ["127.0.0.1:17406:7400"]

  miner-0:
    <<: *node
    volumes: ["miner-0:/cluster/node"]
    ports: ["127.0.0.1:17407:7400"]

  miner-1:
    <<: *node
    volumes: ["miner-1:/cluster/node"]
    ports: ["127.0.0.1:17408:7400"]

  observer:
    <<: *node
    volumes: ["observer:/cluster/node"]
    ports: ["127.0.0.1:8400:8400"]

volumes:
  setup:
  cache:
  worker-0:
  worker-1:
  worker-2:
  worker-3:
  worker-4:
  worker-5:
  worker-6:
  miner-0:
  miner-1:
  observer:
