# For `extends`: one direction, for photos, in minutes (docs/looks.md).
dataset:
  image_size: 64
  data_loader: {random_fit_max_ratio: 1}
model:
  structure: projected
trainer:
  num_epochs: 20
evaluation:
  freq: 5
