# The CycleGAN paper's settings. Get the data with the command: download horse2zebra
exp:
  name: horse2zebra
dataset:
  name: horse2zebra
evaluation:
  freq: 5
