# Table III: the loss's terms on nine backbones. It shares trials with Tables 1, 3 and II.
name: table-iii
grid:
  dataset: officehome
  backbone: [resnet50, vit_b16, clip_vit_b16,
             efficientnet_b0, regnety_in12k, regnety_ig3b, deit_b16, swin_b, dinov2_b14]
  method: text_ib
  beta_align: [0, 0.1]
  beta_comp: [0, 1]
  held_out: each
  seed: [0, 1, 2]
settings:
  steps: 5000
  batch_per_domain: 32
overrides:  # appendix E
  - when: {dataset: officehome, method: text_ib}
    set: {batch_per_domain: 64, freeze_backbone_steps: 1000}
tables:
  - title: Ablation of the loss's terms on OfficeHome
    rows: [beta_align, beta_comp]
    columns: backbone
    quoted: paper/table-iii
