apiVersion: trueup/v1
kind: Project
metadata:
  name: k3s-complete
spec:
  exclude: [host]
  vmids: 1000-1999
  vars:
    sshKey: ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIDomeksoLbEe3cfTCZy1OVUuo7n2aylaJElvXvuwz7AD ops@lab.test
