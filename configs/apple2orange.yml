# The CycleGAN paper's settings. Get the data with the command: download apple2orange
exp:
  name: apple2orange
dataset:
  name: apple2orange
evaluation:
  freq: 5
