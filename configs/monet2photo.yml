# The CycleGAN paper's settings. Get the data with the command: download monet2photo
exp:
  name: monet2photo
dataset:
  name: monet2photo
evaluation:
  freq: 5
