# The CycleGAN paper's settings. Get the data with the command: download summer2winter_yosemite
exp:
  name: summer2winter_yosemite
dataset:
  name: summer2winter_yosemite
evaluation:
  freq: 5
