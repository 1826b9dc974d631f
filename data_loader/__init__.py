"""Image loaders: finding files, their order, and augmentation."""
