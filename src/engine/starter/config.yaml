# The host configuration: servers, credentials and permissions. Keep it out of Git.
# Remove the `#` from what you need, then run `trueup doctor`. `trueup explain config.KEY` describes a key.
# A credential is text, {env: NAME} or {file: PATH}. Relative paths start at this file's folder.

# The one project that may be planned or applied with this file.
project: PROJECT_NAME

# Keeps anyone who can read a guest from guessing its password. Keep a copy. If another machine already applies this
# project, put its key here instead.
secretKey: "SECRET_KEY"

providers:
  #pve:
  #  type: proxmox
  #  url: https://pve1.example.com:8006
  #  # As user@realm!id=secret. `trueup doctor` lists the privileges that it needs.
  #  token: {env: PVE_TOKEN}
  #  # For Proxmox's own certificate, add the `fingerprint` that `trueup doctor` shows.

  #kvm:
  #  type: libvirt
  #  uri: qemu:///system

  #dns:
  #  type: powerdns
  #  url: http://127.0.0.1:8081
  #  apiKey: {env: PDNS_API_KEY}

# The repository that `trueup run` follows.
#source:
#  url: https://git.example.com/infra.git
#  password: {env: GIT_TOKEN}

# What manifests can use as {secret: NAME}.
#secrets:
#  node-password: {env: NODE_PASSWORD}

# The key for secrets that `trueup encrypt` has put in Git. `age-keygen -o age.key` makes one.
#ageKeys: {file: age.key}
