# The keys that exclude others in v1.yaml.
project: lab
source: {url: "https://git.lab.test/infra/lab.git", schedule: "*/5 * * * *", timeZone: UTC}
forge:
  type: gitlab
  url: https://git.lab.test
  repository: infra/lab
  token: a literal
  fingerprint: &pins ["AB:AB:AB:AB:AB:AB:AB:AB:AB:AB:AB:AB:AB:AB:AB:AB:AB:AB:AB:AB:AB:AB:AB:AB:AB:AB:AB:AB:AB:AB:AB:AB"]
listen: "off"
notifications: [{type: ntfy, url: "https://ntfy.lab.test/lab", fingerprint: *pins}]
providers:
  proxmox:
    type: proxmox
    url: https://pve1.lab.test:8006
    login: {user: ops@pve, password: {file: credentials/word}}
    fingerprint: *pins
  powerdns: {type: powerdns, url: "https://dns.lab.test", apiKey: a literal, fingerprint: *pins, marks: records}
