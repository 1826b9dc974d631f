"""The functions that `import cyclegan_runner` offers."""
