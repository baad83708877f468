"""Find the edges in a picture with the Sobel filter.

The sample is a photograph by danielbuechele on Flickr (CC BY 2.0).
"""

import playground
import tensorweft as tw


@tw.jit
def edges(image: tw.Tensor) -> tw.Tensor:
    """How steeply each channel changes, at every pixel but those on the border."""
    across = image[:, 2:] - image[:, :-2]
    down = image[2:] - image[:-2]
    across = across[:-2] + 2 * across[1:-1] + across[2:]
    down = down[:, :-2] + 2 * down[:, 1:-1] + down[:, 2:]
    return tw.sqrt(across * across + down * down)


pictures = playground.Pictures("Try a picture of your own", sample="china.jpg")
before, after = await playground.canvas("Picture"), await playground.canvas("Edges")

async for picture in pictures:
    pixels = tw.browser.from_pixels(picture)
    tw.browser.draw(pixels, before)
    tw.browser.draw(tw.tanh(0.7 * edges(pixels / 255)), after)
    print(f"Filtered pixels of shape {pixels.shape} on {pixels.device}")
