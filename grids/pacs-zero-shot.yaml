# CLIP ViT-B/16 with no training, on every image of PACS.
name: pacs-zero-shot
grid:
  dataset: pacs
  backbone: clip_vit_b16
  method: zero_shot
  held_out: each
  seed: 0
settings:
  test_split: all
  holdout_fraction: 0.02  # nothing is selected, so little validation is needed
