# Flat or outlined? A classifier for the demo's two styles.
exp:
  name: classifier
dataset:
  name: demo
  image_size: 64
  data_loader: {type: classifier.py:Labelled}
model:
  structure: classifier.py:build
  options: {widths: [16, 32, 32], lr: 0.003}
trainer:
  num_epochs: 4
  batch_size: 16
  log_every: 10
  average: swa
  average_start_epoch: 2
evaluation:
  freq: 1
  begin_epoch: 2
  metric: accuracy
