"""Image loaders: finding files, their order, and augmentation."""

from cyclegan_runner._internal.old_names import hand_over

hand_over(__name__)
