# Gives the learner a GPU. The host needs NVIDIA's driver and Container Toolkit.
#   docker compose -f docker-compose.yml -f compose.gpu.yml up --build --scale actor=8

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
