# Table I: the spread over seeds on CLIP. All its trials are Table 1's.
name: table-i
grid:
  dataset: [vlcs, pacs, officehome, terraincognita, domainnet]
  backbone: clip_vit_b16
  method: [miro, clipood, vl2v, text_ib]
  held_out: each
  seed: [0, 1, 2]
settings:
  steps: 5000
  batch_per_domain: 32
overrides:  # appendix E
  - when: {dataset: officehome, method: text_ib}
    set: {batch_per_domain: 64, freeze_backbone_steps: 1000}
  - when: {dataset: domainnet}
    set: {steps: 15000}
  - when: {dataset: domainnet, method: text_ib}
    set: {batch_per_domain: 64}
  - when: {dataset: domainnet, swad: false}  # SWAD has an interval of its own
    set: {eval_every: 1000}
tables:
  - title: Spread over seeds with CLIP ViT-B/16
    rows: method
    columns: dataset
    average: false
    quoted: paper/table-i
