# Table IV: descriptions of each class in place of the template. The paper's are not published;
# these are model-written in its two styles.
name: table-iv
grid:
  dataset: [vlcs, pacs, officehome, terraincognita]
  backbone: resnet50
  method: text_ib
  descriptions: [lexical, shape, null]
  held_out: each
  seed: [0, 1, 2]
settings:
  steps: 5000
  batch_per_domain: 32
overrides:  # appendix E
  - when: {dataset: officehome, method: text_ib}
    set: {batch_per_domain: 64, freeze_backbone_steps: 1000}
tables:
  - title: Kinds of prompt
    rows: descriptions
    columns: dataset
    quoted: paper/table-iv
labels:
  descriptions: {lexical: Lexical and hierarchical, shape: Shape and function, "": Template only}
