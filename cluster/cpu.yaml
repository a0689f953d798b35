# One node and no GPU: enough for the quickstart.
gpus_per_node: 0
cpus_per_node: 4
memory: 8G
time: 30m
