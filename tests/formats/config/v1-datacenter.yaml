providers:
  proxmox:
    type: proxmox
    url: https://pve1.lab.test:8006
    token: {file: credentials/token}
    allow: [access, firewall, storage, mappings, sdn]
    clientAddress: [192.0.2.50, "2001:db8::50"]
