- hosts: localhost
  connection: local
  gather_facts: false
  vars:
    pve: "{{ (lookup('file', lookup('env', 'SIM_JSON')) | from_json).hosts.pve1 }}"
  module_defaults:
    community.proxmox.proxmox_kvm:
      api_host: 127.0.0.1
      api_port: "{{ pve.url.split(':')[2] }}"
      api_user: "{{ pve.token.split('!')[0] }}"
      api_token_id: "{{ pve.token.split('!')[1].split('=')[0] }}"
      api_token_secret: "{{ pve.token.split('=')[1] }}"
      validate_certs: true
  tasks:
    - community.proxmox.proxmox_kvm:
        node: pve2
        clone: debian-12-cloud
        name: web
        newid: 201
        target: pve1
        storage: shared
        format: qcow2
    - community.proxmox.proxmox_kvm:
        node: pve1
        vmid: 201
        name: web
        update: true
        cores: 2
        ciuser: ops
        ipconfig: {ipconfig0: "ip=192.0.2.11/24,gw=192.0.2.1"}
    - community.proxmox.proxmox_kvm:
        node: pve1
        vmid: 201
        state: started
