# For `extends`: one MRI contrast to another, unpaired, from NIfTI or DICOM (docs/recipes.md).
model:
  generator: {model: light}
trainer:
  average: ema
