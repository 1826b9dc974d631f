# For `extends`: one sensor or date to another, unpaired, from GeoTIFFs (docs/faithful.md).
extends: auto
model:
  structure: faithful
