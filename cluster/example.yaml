# Every key that a profile can have. Copy this file, keep the lines that you need, and run
#   orchestrate run grids/table1.yaml --cluster cluster/mine.yaml
# GPUs, CPUs, memory and time that are left out are chosen to suit the partition.

# partition: gpu          # `sinfo -o "%P %G %l"` lists them
# account: my-lab
# qos: normal
# constraint: a100|h100

# jobs: 1                 # up to this many jobs share the grid, each starting when it can
nodes: 1
gpus_per_node: 4          # 0 trains on CPUs
# gpu_type: a100
cpus_per_node: 32
memory: 128G              # of each node
time: 4h                  # of one stretch: the job is requeued until the grid is done
# warning_seconds: 120    # how long before the time limit trials checkpoint

# trials_per_gpu: 1       # by default, trials that leave a GPU mostly idle share it
# scratch: $TMPDIR        # a disk on each node, for the decoded images

# setup:                  # shell lines that run before the job starts
#   - module load cuda
# sbatch:                 # any other long options
#   - --mail-type=END,FAIL
#   - --exclude=node17
# on_end: mail -s "$ORCHESTRATE_GRID $ORCHESTRATE_OUTCOME" "$USER"    # reads the summary
