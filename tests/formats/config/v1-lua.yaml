providers:
  powerdns:
    type: powerdns
    url: https://dns.lab.test
    apiKey: {file: credentials/word}
    allow: [luaRecords]
