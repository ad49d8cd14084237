# The driver, toolkit and libraries that provision installs on Debian 13, the usual way.
- hosts: all
  become: true
  gather_facts: false
  vars:
    # pip is silent for longer than a lab keeps an idle connection.
    ansible_ssh_extra_args: -o ServerAliveInterval=60
    packages:
      driver: [linux-image-amd64, linux-headers-amd64, nvidia-kernel-dkms, nvidia-smi, libcuda1, nvidia-persistenced]
      toolkit: [nvidia-cuda-toolkit, g++, libnccl2, libnccl-dev]
      python: [python3-venv, python3-dev, python3-packaging]
    environments:
      pytorch: ["torch=={{ pytorch }}", numpy, nvidia-ml-py]
      vllm: ["vllm=={{ vllm }}"]
  tasks:
    - name: Enable the non-free components
      ansible.builtin.replace:
        path: /etc/apt/sources.list
        regexp: " main non-free-firmware$"
        replace: " main contrib non-free non-free-firmware"
    - name: Install the packages
      ansible.builtin.apt:
        name: "{{ packages.values() | flatten }}"
        update_cache: true
        install_recommends: false
    - name: Install the environments
      ansible.builtin.pip:
        name: "{{ item.value }}"
        virtualenv: "/opt/{{ item.key }}"
        virtualenv_command: python3 -m venv
      environment:
        # Debian 13's /tmp is in memory, and too small for these wheels.
        TMPDIR: /var/tmp
        PIP_CERT: /etc/ssl/certs/ca-certificates.crt
      loop: "{{ environments | dict2items }}"
