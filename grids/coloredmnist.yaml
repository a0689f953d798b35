# DomainBed's ColoredMNIST table, at each method's defaults in place of a search.
name: coloredmnist
grid:
  dataset: coloredmnist
  backbone: mnist_cnn_2ch
  method: [erm, irm, groupdro, mixup, coral, dann, vrex]
  held_out: each
  seed: [0, 1, 2]
tables:
  - {rows: method, columns: held_out, quoted: published/coloredmnist.csv}
