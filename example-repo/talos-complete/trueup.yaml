apiVersion: trueup/v1
kind: Project
metadata:
  name: talos-complete
spec:
  exclude: [host]
  vmids: 2000-2999
