# H100 nodes with NVSwitch, proven before they go to a customer.
h100:
  hosts:
    h100-[01:04]:
  vars:
    ansible_user: ubuntu
    nvidia_expected_gpus: 8
    # Names, trust and NCCL settings among these four, for "provision bench h100 fabric".
    # cluster_group: h100
    # cluster_interface: ibp24s0
    # cluster_address: "10.10.0.{{ inventory_hostname[-2:] | int }}/24"
    burnin_duration: 48h
    # The customer brings the serving stack.
    provision_skip_roles: [vllm, tensorrt]
