# Gives the node one NVIDIA GPU. The machine needs NVIDIA's container toolkit.
services:
  node:
    deploy:
      resources:
        reservations:
          devices:
            - { driver: nvidia, count: 1, capabilities: [gpu, compute, graphics, utility] }
