project: lab
source:
  url: {file: credentials/url}
  branch: main
  path: infra
  interval: 1m
  username: bot
  password: {file: credentials/word}
  caFile: certificate.pem
  timeout: 30s
  ssh:
    keyFile: id
    passphrase: {file: credentials/word}
    hostKeys: [ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIDomeksoLbEe3cfTCZy1OVUuo7n2aylaJElvXvuwz7AD]
  signers: {ssh: allowed_signers, openpgp: keys.asc}
status: {enabled: true, branch: trueup/status, authorName: trueup, authorEmail: trueup@lab.test, signingKey: id}
forge:
  type: gitea
  url: https://git.lab.test
  repository: infra/lab
  token: {file: credentials/word}
  user: bot
  forks: validate
  capture: true
  webhookSecret: {file: credentials/word}
  caFile: certificate.pem
  timeout: 30s
listen: 127.0.0.1:9470
listenToken: {file: credentials/word}
notifications:
  - {type: json, url: {file: credentials/url}, token: {file: credentials/word}, events: [applied, digest], caFile: certificate.pem}
digest: {schedule: 0 8 * * MON, timeZone: Europe/Berlin}
election:
  etcd:
    endpoints: ["https://etcd.lab.test:2379"]
    ttl: 15s
    prefix: /trueup
    caFile: certificate.pem
    certFile: certificate.pem
    keyFile: key.pem
    username: trueup
    password: {file: credentials/word}
providers:
  proxmox:
    type: proxmox
    default: true
    url: ["https://pve1.lab.test:8006", "https://pve2.lab.test:8006"]
    token: {file: credentials/token}
    rootPassword: {file: credentials/word}
    caFile: certificate.pem
    allow: [snippets, hookScripts, rawDevices, bindMounts, privilegedContainers, containerFeatures, rootOptions]
    ssh: {user: ops, keyFile: id, knownHostsFile: known_hosts, sudo: true}
    hosts:
      pve1: {address: pve1.lab.test, sshPort: 2222, snippetFolders: {local: /var/lib/vz/snippets}}
      pve2:
        url: https://pve2.lab.test:8006
        fingerprint: "AB:AB:AB:AB:AB:AB:AB:AB:AB:AB:AB:AB:AB:AB:AB:AB:AB:AB:AB:AB:AB:AB:AB:AB:AB:AB:AB:AB:AB:AB:AB:AB"
        rootPassword: {file: credentials/word}
    concurrency: 4
    timeouts: {request: 45s, task: 5m, copy: 1h, shutdown: 3m, lock: 1m, address: 2m, command: 15m}
  libvirt:
    type: libvirt
    default: true
    uri: qemu+ssh://ops@kvm.lab.test/system
    allowPaths: [/srv/vm]
    allowFiles: [images]
    timeout: 60s
    leaseTimeout: 5m
    shutdownTimeout: 3m
  powerdns:
    type: powerdns
    default: true
    url: https://dns.lab.test
    apiKey: {file: credentials/word}
    serverId: localhost
    caFile: certificate.pem
    timeout: 60s
    maxBodySize: 2MiB
    marks: comments
  kubernetes: {type: kubernetes, default: true, kubeconfig: kubeconfig, context: lab, timeout: 30s}
secrets: {node-password: {file: credentials/word}}
ageKeys: [{file: credentials/word}]
commands:
  health: {run: [check, "{address}"], env: {TOKEN: {file: credentials/word}}, timeout: 1m}
cacheDir: cache
