# Your image, built from the project's Dockerfile and pushed where the cluster can pull it.
image: apex-mesh:0.3.0
imagePullSecrets: []

# The arguments of apex-learner, such as [--env=courier:Courier, --target-return=1].
training: []
# The modules of your image that the run names, such as [courier].
imports: []
# Variables for the learner, the actors and the dashboard, in the form of a container's `env`.
env: []

redis:
  image: redis:7
  # At this cap actors wait. Nothing is evicted.
  maxMemory: 1gb
  # A Secret of yours with the key `password`. Without one, a password is made and kept.
  existingSecret: ""
  resources:
    requests: { cpu: 500m, memory: 1280Mi }

learner:
  gpus: 0
  # Unset, it is `image`. A GPU needs one that was built with a CUDA version as TORCH.
  image: ""
  # The run folder, under the volume. Another name starts another run.
  run: run
  volume:
    size: 20Gi
    storageClass: ""
    existingClaim: ""
  resources:
    requests: { cpu: "2", memory: 4Gi }
  nodeSelector: {}
  tolerations: []

actors:
  count: 4
  # The most copies of the env in each. Unset, it is the run's own number.
  envs: null
  resources:
    requests: { cpu: "1", memory: 1Gi }
  # These two are how you put them on spot nodes.
  nodeSelector: {}
  tolerations: []

dashboard:
  enabled: true
  resources:
    requests: { cpu: 100m, memory: 1Gi }
