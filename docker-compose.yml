# docker compose up --scale actor=8, and the plots are at http://127.0.0.1:8097
# A variable without a value here comes from your shell or from .env. See docs/compose.md.

x-password: &password ${APEX_REDIS_PASSWORD:-only-inside-this-network}

x-address: &address
  APEX_REDIS_HOST: redis
  APEX_REDIS_PASSWORD: *password
  APEX_RUN:

x-role: &role
  build:
    context: .
    args:
      EXTRAS: ${APEX_EXTRAS:-}
  init: true
  depends_on:
    redis: { condition: service_healthy }

services:
  redis:
    image: redis:7
    user: redis
    environment:
      REDISCLI_AUTH: *password
      MEMORY: ${APEX_REDIS_MEMORY:-2gb}
    # Redis gets the password's hash, which keeps the password out of process lists. When it is
    # full it refuses writes and the actors wait: eviction could drop the weights.
    command:
      - sh
      - -c
      - >-
        exec redis-server --save '' --maxmemory "$$MEMORY" --maxmemory-policy noeviction
        --user default on "#$$(printf %s "$$REDISCLI_AUTH" | sha256sum | cut -c 1-64)" '~*' +@all
    healthcheck:
      test: redis-cli ping | grep -q PONG
      interval: 2s
      retries: 15
    restart: unless-stopped

  learner:
    <<: *role
    # After a reboot, Docker starts again what had a status other than 0.
    command: apex-learner --suspended-status 143
    environment:
      <<: *address
      APEX_ENV:
      APEX_AGENT:
      APEX_PRESET:
      APEX_CONFIG:
      APEX_SET:
      APEX_SEED:
      APEX_RUN_DIR:
      APEX_DEVICE:
      APEX_INIT_FROM:
      APEX_CONTROLLER:
      APEX_CONSTRAINT:
      APEX_DEMONSTRATIONS:
      APEX_TENSORBOARD:
      APEX_TRACK:
      APEX_TARGET_RETURN:
      APEX_MAX_SECONDS:
      APEX_MAX_STEPS:
      APEX_MAX_EPISODES:
      APEX_MAX_UPDATES:
      MLFLOW_TRACKING_URI:
      MLFLOW_EXPERIMENT_NAME:
      MLFLOW_EXPERIMENT_ID:
      WANDB_API_KEY:
      WANDB_PROJECT:
    volumes:
      - runs:/work/runs
    # An actor that starts after a run has finished waits for the next, so actors start first.
    depends_on:
      redis: { condition: service_healthy }
      actor: { condition: service_started }
    healthcheck:
      test: apex status --json | grep -q '"state":"running"'
      interval: 30s
      start_period: 2m
    stop_grace_period: 2m # for the last checkpoint
    restart: on-failure:10 # bad settings fail every time

  actor:
    <<: *role
    command: apex-actor --suspended-status 143
    environment:
      <<: *address
      APEX_ENVS:
      APEX_IMPORT:
    healthcheck:
      test: apex status --json | grep -q "\"host\":\"$$(cat /etc/hostname)\""
      interval: 1m
      start_period: 2m
    stop_grace_period: 2m # for the envs to close
    restart: on-failure

  dashboard:
    <<: *role
    command: apex dashboard --visdom-host 0.0.0.0
    environment:
      <<: *address
      APEX_IMPORT:
      APEX_VISDOM_ASSETS:
      APEX_VISDOM_FRAME:
    ports:
      - 127.0.0.1:${APEX_VISDOM_PORT:-8097}:8097
    healthcheck:
      test: [CMD, python, -c, "import socket; socket.create_connection(('127.0.0.1', 8097), 5)"]
      interval: 30s
      start_period: 2m
    restart: unless-stopped

volumes:
  runs:
