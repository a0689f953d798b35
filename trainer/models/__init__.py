"""Backbones, text anchors and the mapper between them."""
