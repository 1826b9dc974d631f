# For `extends`: the projected method at 256 px, for a GPU. Untried at full length (docs/looks.md).
extends: projected
dataset:
  image_size: 256
  data_loader: {random_fit_max_ratio: 1.117}
model:
  generator: {filters: 32, lr: 0.001}
  discriminator: {filters: 64, lr: 0.001}
trainer:
  num_epochs: 100
  average_decay: 0.995
