# DomainBed's RotatedMNIST row for ERM, at its defaults in place of a search.
name: rotatedmnist
grid:
  dataset: rotatedmnist
  backbone: mnist_cnn_1ch
  method: erm
  held_out: each
  seed: [0, 1, 2]
tables:
  - {rows: method, columns: held_out, quoted: published/rotatedmnist.csv}
