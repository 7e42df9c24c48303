apiVersion: trueup/v1
kind: ProxmoxFile
metadata:
  name: debian
spec:
  content: import
  storage: shared
  # Add `sha512` from the SHA512SUMS beside the image.
  url: https://images.example.com/debian-13-genericcloud-amd64.qcow2
---
apiVersion: trueup/v1
kind: Cluster
metadata:
  name: k3s
spec:
  vars:
    # Where k3s's install script is served.
    installer: https://get.k3s.example.com
    version: v1.34.1+k3s1
    # It is derived from the host's `secretKey`, and stored nowhere. `trueup secret k3s-token` prints it.
    token: {generated: k3s-token}
  template:
    kind: ProxmoxVM
    spec:
      onBoot: true
      osType: l26
      cpu: {cores: 2, type: x86-64-v2-AES}
      memory: 4GiB
      disks:
        scsi0: {storage: shared, size: 20GiB, image: {ref: debian}, discard: true}
      serials: {serial0: socket}
      nics:
        net0: {bridge: vmbr0, gateway: 192.0.2.1}
      cloudInit:
        storage: shared
        nameservers: [192.0.2.1]
        userData: {template: node.j2}
  bootstrap: [k3s-kubeconfig]
  groups:
    - name: server
      count: 3
      first: {address: 192.0.2.11/24}
      hosts: [pve1, pve2, pve3]
      rollout:
        health: [{tcp: 6443}]
    - name: agent
      count: 2
      first: {address: 192.0.2.21/24}
      hosts: [pve1, pve2, pve3]
      rollout:
        health: [{tcp: 10250}]
