# For `extends`: one lab's stain to another's, unpaired, from whole slides (docs/faithful.md).
extends: auto
dataset:
  pixel_size: 0.5
model:
  structure: faithful
