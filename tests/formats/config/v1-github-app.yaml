forge:
  type: github
  url: https://git.lab.test
  repository: infra/lab
  app: {id: 1234, privateKey: {file: credentials/word}}
providers:
  powerdns: {type: powerdns, url: https://dns.lab.test, apiKey: {file: credentials/word}}
