"""Hands a model to the tools of the BioImage.IO community, such as Fiji's deepImageJ."""
