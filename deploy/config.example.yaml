# Copy this to /etc/trueup/config.yaml. `trueup schema config` describes every key.
project: homelab
source:
  url: https://git.example.com/infra/homelab.git
  # The file /etc/trueup/credentials/git-token.
  password: {systemd: git-token}
providers:
  pve:
    type: proxmox
    url: https://pve1.example.com:8006
    token: {systemd: pve-token}
cacheDir: /var/cache/trueup
