# Opens Redis to actors on other machines. Traffic is not encrypted: use a network that you trust.
# In .env: COMPOSE_FILE=docker-compose.yml:compose.remote.yml

services:
  redis:
    environment:
      REDISCLI_AUTH: ${APEX_REDIS_PASSWORD:?set it to a password of your own, as Redis will be open to the network}
    ports:
      - ${APEX_REDIS_BIND:-0.0.0.0}:${APEX_REDIS_PORT:-6379}:6379
