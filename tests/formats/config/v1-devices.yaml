providers:
  libvirt:
    type: libvirt
    uri: qemu:///system
    allow: [rawDevices]
  proxmox:
    type: proxmox
    url: https://pve1.lab.test:8006
    token: {file: credentials/token}
    allow: [rawLxc]
