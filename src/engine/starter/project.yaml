# The root of the project. Every *.yaml file below this folder is read as manifests.
apiVersion: trueup/v1
kind: Project
metadata:
  # Written into everything that the project owns, so no other project on the same servers may have it.
  name: PROJECT_NAME
spec:
  # For changes made outside Git: `report` them, `correct` those that disturb no guest, or `enforce` all.
  drift: correct
  # What leaves the manifests keeps running until it is named here, as in ProxmoxVM/db.
  # To keep it but stop managing it, name it under `release` instead.
  destroy: []
