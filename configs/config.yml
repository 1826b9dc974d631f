# The demo: flat emoji ↔ outlined emoji, in minutes on a CPU.
# These are toy settings. For your own data, start from horse2zebra.yml or recommended.yml.
exp:
  name: demo
  if_exists: archive
dataset:
  name: demo
  image_size: 64
  data_loader:
    random_fit_max_ratio: 1
model:
  generator: {model: light, filters: 24, blocks: 2, lr: 0.0006}
  discriminator: {filters: 24, layers: 2, lr: 0.0006}
trainer:
  num_epochs: 8
  keep_checkpoint_freq: 1
  average: ema
  average_decay: 0.98
