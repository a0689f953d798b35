# Section 5.3: random anchors against CLIP's, with 345 classes.
name: domainnet-random
grid:
  dataset: domainnet
  backbone: resnet50
  method: text_ib
  anchors: [clip, random]
  held_out: each
  seed: [0, 1, 2]
settings:
  steps: 5000
  batch_per_domain: 32
overrides:  # appendix E
  - when: {dataset: domainnet}
    set: {steps: 15000}
  - when: {dataset: domainnet, method: text_ib}
    set: {batch_per_domain: 64}
  - when: {dataset: domainnet, swad: false}  # SWAD has an interval of its own
    set: {eval_every: 1000}
tables:
  - title: Random anchors on DomainNet
    rows: anchors
    columns: dataset
    quoted: paper/domainnet-random
labels:
  anchors: {clip: CLIP, random: Random}
