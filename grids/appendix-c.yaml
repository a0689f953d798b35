# Appendix C and Figure III: the two loss weights. The paper takes the pair that validates best
# on PACS, and uses it everywhere.
name: appendix-c
grid:
  dataset: [vlcs, pacs, officehome, terraincognita]
  backbone: resnet50
  method: text_ib
  held_out: each
  seed: [0, 1, 2]
settings:
  steps: 5000
  batch_per_domain: 32
overrides:  # appendix E
  - when: {dataset: officehome, method: text_ib}
    set: {batch_per_domain: 64, freeze_backbone_steps: 1000}
search:
  - over:
      beta_align: [0, 0.1, 0.5, 1]
      beta_comp: [0, 0.1, 0.5, 1]
selection: {rule: source, per: dataset}
tables:
  - title: Source validation on PACS, which chooses the loss weights
    where: {dataset: pacs}
    rows: beta_align
    columns: beta_comp
    metric: val_acc
    rank: false
  - title: Sensitivity to the loss weights
    rows: [beta_align, beta_comp]
    columns: dataset
    rank: false  # the best of these would be a choice made on the targets
  - title: With the loss weights chosen for each data set
    rows: method
    columns: dataset
