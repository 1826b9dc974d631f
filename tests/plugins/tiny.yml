exp: {name: tiny}
dataset: {name: demo, image_size: 16}
model:
  generator: {filters: 4, blocks: 1}
  discriminator: {filters: 4, layers: 1}
trainer: {num_epochs: 2, steps_per_epoch: 3, log_every: 1, fake_pool_size: 4, keep_checkpoint_freq: 1}
