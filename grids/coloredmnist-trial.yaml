# One whole trial, to time beside the same trial in DomainBed. Both validate every 500 steps.
name: coloredmnist-trial
grid:
  dataset: coloredmnist
  backbone: mnist_cnn_2ch
  method: erm
  held_out: "+90%"
  seed: 0
settings:
  eval_every: 500
tables:
  - {rows: method, columns: held_out, imported: true, average: false}
