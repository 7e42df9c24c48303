nodes:
  vars:
    ansible_connection: local
    ansible_python_interpreter: "{{ ansible_playbook_python }}"
  hosts:
    k3s-cp-1: {vmid: 201, host: pve1, address: 192.0.2.11, memory: 8192}
    k3s-cp-2: {vmid: 202, host: pve2, address: 192.0.2.12, memory: 8192}
    k3s-cp-3: {vmid: 203, host: pve3, address: 192.0.2.13, memory: 8192}
    k3s-worker-1: {vmid: 211, host: pve1, address: 192.0.2.21, memory: 4096}
    k3s-worker-2: {vmid: 212, host: pve2, address: 192.0.2.22, memory: 4096}
    k3s-worker-3: {vmid: 213, host: pve3, address: 192.0.2.23, memory: 4096}
