# Figure 2c: the students whose smoothness is compared, one guided by text alone and one by
# CLIP's image embeddings alone.
name: figure2c
grid:
  dataset: pacs
  backbone: [resnet50, vit_b16]
  method: text_ib
  image_guidance: [0, 1]
  held_out: each
  seed: [0, 1, 2]
settings:
  steps: 5000
  batch_per_domain: 32
tables:
  - title: Students guided by text and by images
    blocks: backbone
    rows: image_guidance
    columns: held_out
labels:
  image_guidance: {0: Text, 1: Images}
