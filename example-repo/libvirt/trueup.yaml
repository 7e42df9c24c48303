# yaml-language-server: $schema=../../schemas/manifest.json
apiVersion: trueup/v1
kind: Project
metadata:
  name: libvirt-lab
spec:
  # Whatever leaves the manifests keeps running until it is named here, as in LibvirtDomain/k8s-worker-1.
  destroy: []
