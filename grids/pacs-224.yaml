# The paper's central claim at its own size: 5,000 steps of ResNet-50 at 224 px.
name: pacs-224
grid:
  dataset: pacs
  backbone: resnet50
  method: [erm, text_ib]
  objective: [contrastive, full]
  anchors: [clip, random]
  held_out: each
  seed: 0
exclude:
  - {objective: full, anchors: random}
