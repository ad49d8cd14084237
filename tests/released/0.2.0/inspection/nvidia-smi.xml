nvidia-smi: not installed
