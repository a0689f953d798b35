# Table 4a: the text encoder and the template behind the anchors.
name: table4a
grid:
  dataset: officehome
  backbone: resnet50
  method: text_ib
  anchors: [clip, minilm, mpnet, random]
  prompt: ["a photo of a {class}", imagenet]
  held_out: each
  seed: [0, 1, 2]
settings:
  steps: 5000
  batch_per_domain: 32
overrides:  # appendix E
  - when: {dataset: officehome, method: text_ib}
    set: {batch_per_domain: 64, freeze_backbone_steps: 1000}
exclude:
  - {anchors: random, prompt: imagenet}  # random anchors ignore the prompt
tables:
  - title: Anchor encoder and template
    rows: [anchors, prompt]
    columns: dataset
    quoted: paper/table4a
labels:
  anchors: {clip: CLIP, minilm: MiniLM, mpnet: MPNet, random: Random}
  prompt: {imagenet: ImageNet prompts}
