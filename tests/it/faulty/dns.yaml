apiVersion: trueup/v1
kind: DnsZone
metadata:
  name: lab.test
spec:
  nameservers: [ns1]
  records:
    - {name: www, type: A, value: 192.0.2.1}
    - {name: mail, type: MXX, value: 10 www}
    - {name: www, type: CNAME, value: api}
    - {name: api, type: A, value: 192.0.2.2}
    - {name: API.lab.test, type: A, value: 192.0.2.3}
