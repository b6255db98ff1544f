"""Two public-domain portraits, and scenes made of them."""

from functools import cache

import skimage.data
from matplotlib.cbook import get_sample_data
from PIL import Image

# The pupils, as a model read them off an enlargement.
ASTRONAUT_EYES = 204 + 101.5j, 247 + 104j


@cache
def astronaut():
    return Image.fromarray(skimage.data.astronaut()[:288, 80:400])


@cache
def hopper():
    return Image.open(get_sample_data("grace_hopper.jpg")).convert("RGB").reduce(2)


def astronaut_eyes(scale=1, corner=0j):
    return [(eye - 80) * scale + corner for eye in ASTRONAUT_EYES]


def scaled(image, scale):
    return image.resize((round(image.width * scale), round(image.height * scale)))


def scene(size, *placed):
    """Each of `placed` is an image and its top left corner."""
    picture = Image.new("RGB", size, (120, 130, 125))
    for image, corner in placed:
        picture.paste(image, corner)
    return picture


def couple():
    return scene((600, 310), (astronaut(), (0, 10)), (hopper(), (330, 0)))


def saved(image, path, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path, **options)
    return path
