apiVersion: trueup/v1
kind: ProxmoxFile
metadata:
  name: talos
spec:
  content: import
  storage: shared
  # From the Image Factory, for the platform `nocloud`, which reads its address from cloud-init's network data.
  # Proxmox cannot unpack a disk image, so trueup does, and uploads it.
  url: https://factory.example.com/image/SCHEMATIC/v1.12.6/nocloud-amd64.raw.xz
---
apiVersion: trueup/v1
kind: Cluster
metadata:
  name: talos
spec:
  template:
    kind: ProxmoxVM
    spec:
      onBoot: true
      osType: l26
      cpu: {cores: 4, type: x86-64-v2-AES}
      memory: 4GiB
      disks:
        scsi0: {storage: shared, size: 40GiB, image: {ref: talos}, discard: true}
      nics:
        net0: {bridge: vmbr0, gateway: 192.0.2.1}
      cloudInit:
        storage: shared
        nameservers: [192.0.2.1]
  lifecycle:
    hooks: {created: [talos-configure]}
  bootstrap: [talos-bootstrap, talos-kubeconfig]
  rollout:
    health: [{tcp: 50000}]
  groups:
    # The script takes a group's name for the type of its machines.
    - name: controlplane
      count: 3
      first: {address: 192.0.2.31/24}
      hosts: [pve1, pve2, pve3]
    - name: worker
      count: 2
      first: {address: 192.0.2.41/24}
      hosts: [pve1, pve2, pve3]
