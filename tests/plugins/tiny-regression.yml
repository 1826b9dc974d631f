exp: {name: tiny}
dataset: {path: data, image_size: 16, data_loader: {fit_resize: false}}
model:
  structure: regression
  generator: {filters: 16, blocks: 1}
trainer: {num_epochs: 2, steps_per_epoch: 3, batch_size: 2, log_every: 1, keep_checkpoint_freq: 1}
