# Handwritten digits in four rotations, each held out in turn. Needs no data download.
name: quickstart
grid:
  dataset: digits
  backbone: resnet18.a1_in1k
  method: [erm, text_ib]
  held_out: each
  seed: 0
settings:
  image_size: 32
  steps: 100
  batch_per_domain: 16
  eval_every: 25
  lr: 1e-4
  head_lr: 1e-3
  flip: 0  # a mirrored digit is no digit
