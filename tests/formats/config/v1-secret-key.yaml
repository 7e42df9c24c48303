# The keys for the fingerprints of secrets.
secretKey: {file: credentials/word}
formerSecretKeys: [{file: credentials/word}]
lostSecretKeys: [k1a2b3c4d]
