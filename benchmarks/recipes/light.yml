# The light generator, a higher learning rate, and averaged weights.
dataset:
  image_size: 64
  data_loader: {random_fit_max_ratio: 1}
model:
  generator: {model: light, filters: 24, blocks: 2, lr: 0.0006}
  discriminator: {filters: 24, layers: 2, lr: 0.0006}
trainer: {average: ema, average_decay: 0.98}
