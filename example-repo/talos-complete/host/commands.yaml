# Add this to the host configuration, and put the script `talos` beside that.
commands:
  talos-configure:
    # The last argument is the address of the Kubernetes API: that of the first node, or of a balancer before all three.
    run: [./talos, configure, 192.0.2.31]
    timeout: 10m
  talos-bootstrap:
    run: [./talos, bootstrap]
    timeout: 10m
  talos-kubeconfig:
    run: [./talos, kubeconfig]
    timeout: 10m
