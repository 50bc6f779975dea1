image:
  # Where you pushed the image of deploy/container/Dockerfile.
  repository: lazaret
  # By default, the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# The names of two Secrets that you make. The notes that `helm install` prints say how.
secrets:
  # Its `key` is the admin key. Only the coordinators get it.
  admin: lazaret-admin
  # Its `token` is the join token. The nodes wait until it is there.
  join: lazaret-join

coordinator:
  # More than one need `settings.etcd`.
  replicas: 1
  # Any options of `lazaret coordinator`, such as `etcd: [http://etcd:2379]`.
  settings: {}
  # How long its answers have to finish when it is stopped. It takes no new ones meanwhile.
  stopGraceSeconds: 10
  storage:
    size: 1Gi
    # By default, the cluster's.
    className: ""
  service:
    type: ClusterIP
    port: 8080
  resources:
    requests: { cpu: 500m, memory: 512Mi }
  nodeSelector: {}
  tolerations: []
  # For secrets and files that the settings name: etcd's certificates, a webhook, OTEL_*.
  env: []
  volumes: []
  volumeMounts: []

# What every pool has, unless it says otherwise.
node:
  # Any options of `lazaret node`, such as `model: [Qwen/Qwen3-4B-GGUF:Q4_K_M]`.
  settings: {}
  # On each machine: models, the node's certificate, and what it has learnt of its GPU.
  hostPath: /var/lib/lazaret-node
  # Ask here for a GPU, by its device plugin's name: `limits: { amd.com/gpu: 1 }`.
  resources: {}
  runtimeClassName: ""
  # The group that owns /dev/dri/renderD128 on the machines.
  supplementalGroups: []
  nodeSelector: {}
  tolerations: []
  env: []
  volumes: []
  volumeMounts: []

# A DaemonSet for each kind of machine, with any keys of `node`. No machine may be in two. With
# none, there is one, named `all`.
pools: {}
