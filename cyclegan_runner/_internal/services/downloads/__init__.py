"""Fetches public data sets and pretrained weights."""
