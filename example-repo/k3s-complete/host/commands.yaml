# Add this to the host configuration, and put `k3s-kubeconfig` beside that.
commands:
  k3s-kubeconfig:
    run: [./k3s-kubeconfig]
    timeout: 10m
