apiVersion: v2
name: apex-mesh
description: One reinforcement-learning run, with its Redis, learner, actors and dashboard.
version: 0.3.0
appVersion: 0.3.0
kubeVersion: ">=1.29.0-0"
