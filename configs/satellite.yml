# For `extends`: one sensor or season to another, unpaired, from GeoTIFFs (docs/recipes.md). Untried at full length.
model:
  generator: {model: light}
trainer:
  steps_per_epoch: 2000
  average: ema
