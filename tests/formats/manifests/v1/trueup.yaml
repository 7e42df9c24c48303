apiVersion: trueup/v1
kind: Project
metadata: {name: lab}
spec:
  exclude: [charts/, "*.draft.yaml"]
  maxDeletes: 50
  drift: correct
  suspend: false
  windows:
    - {schedule: "* * * * *", duration: 4h, timeZone: Europe/Berlin}
