# CycleGAN on the demo's data, with parts from custom_cyclegan.py.
exp:
  name: custom
dataset:
  name: demo
  image_size: 32
model:
  generator:
    model: custom_cyclegan.py:dilated
    filters: 16
    options: {rates: [1, 2, 4]}
  discriminator: {filters: 16, layers: 2}
  losses:
    colour: {use: custom_cyclegan.py:colour_loss, weight: 2, options: {block: 8}}
trainer:
  num_epochs: 4
  callbacks:
    plateau: {use: custom_cyclegan.py:StopOnPlateau, options: {score: a2b/kid_dinov2, patience: 2}}
evaluation:
  freq: 1
  max_images: 20
  metrics:
    colour_shift: {use: custom_cyclegan.py:colour_shift}
