# Freer to change the image: half the cycle weight, and no identity loss, which also saves a third of each step.
extends: light.yml
model:
  generator: {recons_weight: 5, identity_weight: 0}
