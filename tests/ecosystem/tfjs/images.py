import functools
import math

import tensorweft as tw
from tests.ecosystem.tfjs.layouts import as_given, channels_first, gradient


def resize(method, images, size, align_corners=False, half_pixel_centers=False):
    options = {"align_corners": align_corners, "half_pixel": half_pixel_centers}
    return as_given(tw.image.resize(channels_first(images), size, method, **options))


def of_resized(method, dy, images, size=None, **attrs):
    return gradient(lambda x: resize(method, x, size or dy.shape[1:3], **attrs), images, dy)


def crop_and_resize(image, boxes, box_ind, crop_size, method="bilinear", extrapolation_value=0):
    return as_given(
        tw.image.crop_and_resize(channels_first(image), boxes, box_ind, crop_size, method, extrapolation_value)
    )


def transform(image, transforms, interpolation="nearest", fill_mode="constant", fill_value=0, output_shape=None):
    return as_given(
        tw.image.transform(channels_first(image), transforms, interpolation, fill_mode, fill_value, output_shape)
    )


def suppress(boxes, scores, max_output_size, iou_threshold=0.5, score_threshold=-math.inf, **options):
    return tw.image.non_max_suppression(boxes, scores, max_output_size, iou_threshold, score_threshold, **options)


def suppress_and_count(pad_to_max_output_size=False, **arguments):
    chosen, _, count = tw.image.non_max_suppression_padded(**arguments)
    return chosen if pad_to_max_output_size else suppress(**arguments), count


KERNELS = {
    "CropAndResize": crop_and_resize,
    "FlipLeftRight": lambda image: as_given(tw.image.flip_left_right(channels_first(image))),
    "NonMaxSuppressionV3": suppress,
    "NonMaxSuppressionV4": suppress_and_count,
    "NonMaxSuppressionV5": functools.partial(suppress, return_scores=True),
    "ResizeBilinear": functools.partial(resize, "bilinear"),
    "ResizeBilinearGrad": functools.partial(of_resized, "bilinear"),
    "ResizeNearestNeighbor": functools.partial(resize, "nearest"),
    "ResizeNearestNeighborGrad": functools.partial(of_resized, "nearest"),
    "Transform": transform,
}
