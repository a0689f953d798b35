# Table 2: NICO++, with a pair of backgrounds held out at a time.
name: table2
grid:
  dataset: nicopp
  backbone: [resnet50, clip_vit_b16]
  method: [linear_probe, miro, vl2v, clipood, text_ib]
  held_out: each
  seed: [0, 1, 2]
settings:
  steps: 5000
  batch_per_domain: 32
overrides:  # appendix E
  - when: {dataset: nicopp}
    set: {steps: 15000}
  - when: {dataset: nicopp, method: text_ib}
    set: {batch_per_domain: 64}
exclude:
  - {method: clipood, backbone: resnet50}
tables:
  - title: Accuracy on NICO++
    rows: method
    columns: [backbone, held_out]
    quoted: paper/table2
