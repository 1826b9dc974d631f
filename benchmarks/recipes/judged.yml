# The recommended CycleGAN, judged by the painter's discriminators.
extends: recommended.yml
model:
  gan_loss: hinge
  generator: {lr: 0.001}
  discriminator: {model: painter, filters: 32, lr: 0.002, beta1: 0, beta2: 0.99}
