apiVersion: trueup/v1
kind: Project
metadata: {name: lab}
