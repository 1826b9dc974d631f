"""Finds the image files in folders, without reading their pixels."""
