# Mounts courier.py into the containers that need it. From the repository's root:
#   docker compose -f docker-compose.yml -f examples/compose.courier.yml up --scale actor=4

x-courier: &courier
  volumes: [./examples/courier.py:/work/courier.py:ro]
  environment:
    APEX_ENV: courier:Courier
    APEX_IMPORT: courier

services:
  learner: *courier
  actor: *courier
  dashboard: *courier
