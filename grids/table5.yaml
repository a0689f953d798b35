# Table 5: train on half the classes, and test on all. The paper names no data set; this is
# CLIPood's protocol on OfficeHome.
name: table5
grid:
  dataset: officehome
  backbone: clip_vit_b16
  method: [zero_shot, clipood, text_ib]
  held_out: each
  seed: [0, 1, 2]
settings:
  steps: 5000
  batch_per_domain: 32
  open_set: true
overrides:  # appendix E
  - when: {dataset: officehome, method: text_ib}
    set: {batch_per_domain: 64, freeze_backbone_steps: 1000}
tables:
  - title: Open-set accuracy
    rows: method
    columns: metric
    metric: [known_acc, unseen_acc]
    quoted: paper/table5
