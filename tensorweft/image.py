"""Resizing and warping images, and choosing among boxes. Images have their channels first, as in `tw.nn`."""

from tensorweft.ops.image.boxes import non_max_suppression, non_max_suppression_padded
from tensorweft.ops.image.resizing import resize
from tensorweft.ops.image.warping import crop_and_resize, flip_left_right, flip_up_down, rotate, transform

__all__ = [
    "crop_and_resize",
    "flip_left_right",
    "flip_up_down",
    "non_max_suppression",
    "non_max_suppression_padded",
    "resize",
    "rotate",
    "transform",
]
