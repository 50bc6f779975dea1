# An example of values: two coordinators on an etcd of yours, over NVIDIA and AMD machines.
coordinator:
  replicas: 2
  stopGraceSeconds: 120
  settings:
    etcd: [http://etcd:2379]

node:
  settings:
    # Fails where the GPU is missing, instead of running on the CPU.
    device: vulkan
    ctx-size: 32768

pools:
  nvidia:
    nodeSelector: { nvidia.com/gpu.present: "true" }
    tolerations: [{ key: nvidia.com/gpu, operator: Exists }]
    runtimeClassName: nvidia
    resources:
      limits: { nvidia.com/gpu: 1 }
  amd:
    nodeSelector: { feature.node.kubernetes.io/amd-gpu: "true" }
    supplementalGroups: [993]
    resources:
      limits: { amd.com/gpu: 1 }
    settings:
      label: { maker: amd }
