# The smallest method there is, for tests of what happens around the loop.
exp: {name: toy}
dataset:
  data_loader: {type: toy.py:Numbers}
model: {structure: toy.py:build}
trainer: {num_epochs: 2, steps_per_epoch: 3, log_every: 1}
notify: {private: false}
