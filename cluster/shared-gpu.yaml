# Four small trials at a time on one GPU.
gpus_per_node: 1
trials_per_gpu: 4
cpus_per_node: 8
memory: 32G
time: 2h
