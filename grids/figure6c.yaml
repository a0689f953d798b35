# Figure 6c: accuracy as image guidance is mixed in. The paper's text gives neither the data set
# nor the ratios.
name: figure6c
grid:
  dataset: pacs
  backbone: [resnet50, regnety_in12k, deit_b16, swin_b]
  method: text_ib
  image_guidance: [0, 0.25, 0.5, 0.75, 1]
  held_out: each
  seed: [0, 1, 2]
settings:
  steps: 5000
  batch_per_domain: 32
tables:
  - title: Accuracy by share of image guidance
    rows: image_guidance
    columns: backbone
