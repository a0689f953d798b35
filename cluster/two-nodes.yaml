# Eight GPUs on two nodes: eight trials at a time, or one with `--ranks 8`.
nodes: 2
gpus_per_node: 4
cpus_per_node: 32
memory: 128G
time: 4h
