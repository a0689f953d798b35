# The search behind pacs-small.yaml: two learning rates of the head for each method, on one seed.
name: pacs-small-search
grid:
  dataset: pacs
  backbone: resnet18.a1_in1k
  method: [erm, text_ib]
  objective: [contrastive, full]
  held_out: each
  seed: 0
settings:
  image_size: 64
  steps: 150
  eval_every: 150
  batch_per_domain: 16
  lr: 1e-4
  schedule: cosine
  precision: fp32
search:
  - when: {method: erm}
    over: {head_lr: [1e-3, 1e-2]}
  - when: {method: text_ib}
    over: {head_lr: [1e-4, 1e-3]}
tables:
  - {title: The search, rows: [method, objective, head_lr], metric: val_acc, rank: false}
