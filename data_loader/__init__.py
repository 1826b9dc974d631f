"""Image loaders: finding files, their order, and augmentation."""

from cyclegan_runner._internal.ground.short_names import share_with_full_name

share_with_full_name(__name__)
