apiVersion: trueup/v1
kind: Cluster
metadata: {name: k8s}
spec:
  template:
    kind: ProxmoxVM
    spec:
      clone: {from: debian-12-cloud}
      memory: 1GiB
      description: {template: notes.j2}
      nics: {net0: {bridge: vmbr0, gateway: 192.0.2.1}}
      dns: {zone: lab.test, ttl: 5m}
  lifecycle: {generation: 2, stopOnDestroy: true}
  rollout: {maxUnavailable: 50%, soak: 0s, timeout: 5m}
  groups:
    - name: cp
      nodes:
        cp-1: {vmid: 201, host: pve1, address: 192.0.2.11/24, spec: {hostname: first}}
    - name: worker
      count: 2
      skip: [1]
      first: {vmid: 211, address: 192.0.2.21/24, mac: "02:00:5E:10:00:01"}
      hosts: [pve2, pve3]
      spec: {cpu: {cores: 2}}
