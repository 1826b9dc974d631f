# For `extends`: a light CycleGAN for photos, which learns sooner than the paper's and needs no download.
# It was tried at 64 px only. For larger crops, raise filters and blocks too.
dataset:
  image_size: 64
  data_loader: {random_fit_max_ratio: 1}
model:
  generator: {model: light, filters: 24, blocks: 2, lr: 0.0006, recons_weight: 5, identity_weight: 0}
  discriminator: {filters: 24, layers: 2, lr: 0.0006}
trainer:
  num_epochs: 20
  average: ema
  average_decay: 0.98
evaluation:
  freq: 5
