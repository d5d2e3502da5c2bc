# Gives the learner a GPU. The host needs NVIDIA's driver and Container Toolkit.
# In .env: COMPOSE_FILE=docker-compose.yml:compose.gpu.yml

services:
  learner:
    build:
      args:
        TORCH: ${APEX_CUDA:-cu130}
    environment:
      APEX_DEVICE: ${APEX_DEVICE:-cuda} # fails if there is none, where auto would take the CPU
    deploy:
      resources:
        reservations:
          devices:
            - { driver: nvidia, count: 1, capabilities: [gpu] }
