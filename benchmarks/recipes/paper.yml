# The paper's recipe, with networks scaled down to 64 px and minutes.
dataset: {image_size: 64}
model:
  generator: {filters: 32, blocks: 3}
  discriminator: {filters: 32}
