dataset:
  data_loader: {random_fit_max_ratio: 1}
model: {structure: painter}
