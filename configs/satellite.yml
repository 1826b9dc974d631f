# For `extends`: one sensor or date to another, unpaired, from GeoTIFFs (docs/recipes.md).
extends: auto
model:
  structure: faithful
