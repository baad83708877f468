"""Resizing and warping images, and choosing among bounding boxes."""
