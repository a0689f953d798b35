# Table II, and so Figure 4: six more backbones.
name: table-ii
grid:
  dataset: [vlcs, pacs, officehome, terraincognita]
  backbone: [efficientnet_b0, regnety_in12k, regnety_ig3b, deit_b16, swin_b, dinov2_b14]
  method: [linear_probe, miro, clipood, rise, vl2v, text_ib]
  held_out: each
  seed: [0, 1, 2]
settings:
  steps: 5000
  batch_per_domain: 32
overrides:  # appendix E
  - when: {dataset: officehome, method: text_ib}
    set: {batch_per_domain: 64, freeze_backbone_steps: 1000}
search:  # appendix E
  - when: {method: miro}
    over: {lr: [5e-6, 1e-5, 3e-5, 5e-5, 1e-4]}
  - when: {method: rise}
    over: {lr: [1e-5, 5e-5, 1e-4, 5e-4, 1e-3]}
  - when: {method: [clipood, vl2v]}
    over: {lr: [5e-6, 1e-5, 5e-5, 1e-4]}
selection: {rule: source, per: target}
tables:
  - title: Accuracy on six more backbones
    blocks: backbone
    rows: method
    columns: dataset
    quoted: paper/table-ii
