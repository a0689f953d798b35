# Figures 6a and 6b: training with and without the two bottleneck terms. The paper's text names
# neither the data set nor the backbone.
name: figure6ab
grid:
  dataset: pacs
  backbone: resnet50
  method: text_ib
  objective: [full, contrastive]
  held_out: each
  seed: [0, 1, 2]
settings:
  steps: 5000
  batch_per_domain: 32
  store_embeddings: true
tables:
  - title: With and without the bottleneck terms
    rows: objective
    columns: held_out
labels:
  objective: {full: Full loss, contrastive: Semantic loss alone}
