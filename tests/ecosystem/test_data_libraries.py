"""pandas, Pillow, matplotlib and IPython."""

import io

import numpy as np
import pandas as pd
import pytest
from IPython.core.formatters import DisplayFormatter
from matplotlib.figure import Figure
from PIL import Image

import tensorweft as tw
from tests.support.helpers import check, check_mistake, sample


def test_pandas(backend):
    frame = pd.DataFrame({"count": pd.array([1, None], "Int64"), "flag": [True, False], "size": [0.5, 2.0]})
    check(tw.array(frame, "float32"), np.float32([[1, 1, 0.5], [np.nan, 0, 2]]))
    check(tw.array(pd.Series([True, None], dtype="boolean"), "float32"), np.float32([1, np.nan]))
    check(tw.ones(2) + frame["size"].astype("float32"), np.float32([1.5, 3]))
    assert (tw.ones(2, device="cpu") + frame["size"]).dtype == "float64"
    check(tw.arange(3.0)[pd.Series([2, 0])], np.float32([2, 0]))
    x = tw.array([[1.0, 2.0], [3.0, 4.0]])
    assert (pd.DataFrame(x.numpy()).sum().tolist(), pd.Series(x[0].numpy()).tolist()) == ([4, 6], [1, 2])
    check_mistake(lambda _: tw.array(frame.assign(name=["a", "b"])), TypeError, "array: column 'name' of data")


@pytest.mark.parametrize("mode", ["1", "L", "RGB", "RGBA", "I", "F", "I;16B"])
def test_pillow(backend, mode):
    pixels = sample((4, 5), "uint8")
    image = Image.fromarray(pixels).convert("I").convert(mode) if ";" in mode else Image.fromarray(pixels).convert(mode)
    want = np.array([[image.getpixel((x, y)) for x in range(5)] for y in range(4)], "float32")
    check(tw.array(image).astype("float32"), want / 255 if mode == "1" else want)


PLOTS = {
    "plot": lambda axes, x: axes.plot(x[0], x.T),
    "scatter": lambda axes, x: axes.scatter(x[0], x[1], c=x[2], s=x[3] ** 2),
    "imshow": lambda axes, x: axes.imshow(x),
    "hist": lambda axes, x: axes.hist(x[0]),
    "bar": lambda axes, x: axes.bar(x[0], x[1]),
    "contourf": lambda axes, x: axes.contourf(x),
    "pcolormesh": lambda axes, x: axes.pcolormesh(x),
    "fill_between": lambda axes, x: axes.fill_between(x[0], x[1], x[2]),
    "errorbar": lambda axes, x: axes.errorbar(x[0], x[1], abs(x[2])),
    "boxplot": lambda axes, x: axes.boxplot(x),
    "a list of losses": lambda axes, x: axes.plot([row.max() for row in x]),
}


@pytest.mark.parametrize("name", PLOTS)
def test_matplotlib_draws_what_it_draws_of_an_array(gpu, name):
    def picture(data):
        figure, file = Figure((1.5, 1.5)), io.BytesIO()
        PLOTS[name](figure.add_subplot(), data)
        figure.savefig(file, format="rgba")
        return file.getvalue()

    array = sample((4, 6))
    assert picture(tw.array(array)) == picture(array)


def test_jupyter_shows_shape_dtype_and_device(backend):
    shown, _ = DisplayFormatter().format(tw.arange(6).reshape(2, 3))
    for text in (shown["text/plain"], shown["text/html"]):
        assert all(part in text for part in ("shape=(2, 3)", "int32", backend, "[3, 4, 5]"))
