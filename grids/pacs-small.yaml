# A study that two cores can run: do text_ib's two extra terms help? See docs/study.md.
name: pacs-small
grid:
  dataset: pacs
  backbone: resnet18.a1_in1k
  method: [erm, text_ib]
  objective: [contrastive, full]
  held_out: each
  seed: [0, 1, 2]
settings:
  image_size: 64
  steps: 150
  eval_every: 150
  batch_per_domain: 16
  lr: 1e-4
  schedule: cosine
  precision: fp32
# The winners of pacs-small-search.yaml on source validation, which were the same for every target.
overrides:
  - when: {method: erm}
    set: {head_lr: 1e-2}
  - when: {method: text_ib}
    set: {head_lr: 1e-3}
