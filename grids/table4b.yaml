# Table 4b: the anchors' source, whether they train, and the objective.
name: table4b
grid:
  dataset: [officehome, pacs]
  backbone: resnet50
  method: text_ib
  anchors: [random, clip]
  objective: [contrastive, l2, full]
  learnable_anchors: [true, false]
  held_out: each
  seed: [0, 1, 2]
settings:
  steps: 5000
  batch_per_domain: 32
overrides:  # appendix E
  - when: {dataset: officehome, method: text_ib}
    set: {batch_per_domain: 64, freeze_backbone_steps: 1000}
tables:
  - title: Anchor source and objective
    blocks: dataset
    rows: anchors
    columns: [objective, learnable_anchors]
    quoted: paper/table4b
labels:
  anchors: {clip: CLIP, random: Random}
  objective: {contrastive: Contrastive, l2: L2, full: Full loss}
  learnable_anchors: {true: Learnt, false: Fixed}
