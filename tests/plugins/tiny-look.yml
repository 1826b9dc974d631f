exp: {name: tiny}
dataset:
  name: demo
  image_size: 48
  data_loader: {window: 32}
model:
  gan_loss: cross_entropy
  generator:
    {model: pretrained, filters: 2, lr: 0.01, noise: 4, jitter: true, recons_weight: 2, identity_weight: 1, calm_weight: 1}
  discriminator: {model: pretrained, filters: 2}
trainer: {num_epochs: 2, steps_per_epoch: 2, batch_size: 2, fake_pool_size: 0, log_every: 1, keep_checkpoint_freq: 1}
