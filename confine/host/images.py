"""Reads the images that a person names. A path in a message is never opened: a model may have written it."""

import os
from collections.abc import Sequence

from confine import no_links
from confine.model.errors import CrewError
from confine.model.images import MOST_BYTES, Image
from confine.model.paths import within
from confine.policy import trust
from confine.policy.places import Places, steps_to


def load(places: Places, paths: Sequence[str]) -> list[Image]:
    images, room = [], MOST_BYTES
    for path in paths:
        image = Image(_read(places, path, room + 1), os.path.basename(path))
        if not image.media_type:
            raise CrewError(f"{path} is not a PNG, JPEG, GIF or WebP image.", "Save it as one of those.")
        room -= len(image.data)
        if room < 0:
            raise CrewError(f"A message takes at most {MOST_BYTES >> 20} MiB of images.", f"Scale {path} down.")
        images.append(image)
    return images


def with_marks(text: str, images: Sequence[Image]) -> str:
    return "\n".join([text, *(image.mark for image in images)])


def check_takes_images(engine: str, images: Sequence[Image]) -> None:
    if images and engine == "command":
        raise CrewError("A command takes no image.", "Name the file in its line.")


def _read(places: Places, path: str, most: int) -> bytes:
    *links, end = steps_to(path)
    exposed = trust.exposed_places(places)
    for link in links:
        if any(within(link, place) for place in exposed):
            raise CrewError(f"{link} is a link that a worker could have made.", f"If you mean {end}, name that.")
    try:
        with no_links.open_plain(end) as file:
            return file.read(most)
    except OSError as error:
        raise CrewError(f"{path} can't be read: {error.strerror or 'it is no file'}.", "Check the path.") from None
