# For `extends`, and what --data means without --config: the method and its settings follow from the data,
# the device and the time (docs/auto.md).
exp:
  auto: true
