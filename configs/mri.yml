# For `extends`: one MRI contrast to another, from unpaired scans and a few pairs in pairsA and pairsB (docs/faithful.md).
extends: auto
model:
  structure: cyclegan
  generator: {pair_weight: 20}
