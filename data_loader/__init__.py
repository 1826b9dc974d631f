"""Image loaders: they draw training samples from a data set, and augment them."""

from cyclegan_runner._internal.ground.short_names import share_with_full_name

share_with_full_name(__name__)
