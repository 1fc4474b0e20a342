"""The images that one worker has been given. A mark in a text leads to these alone, whoever wrote it."""

from contextlib import suppress

from confine import files
from confine.model.images import Image, digests_in
from confine.store.records import Record


def keep(record: Record, image: Image) -> None:
    files.make_private_folder(f"{record.folder}/images")
    files.write_anew(f"{record.folder}/images/{image.digest}", image.data)


def marked_in(record: Record, text: str) -> list[Image]:
    found = []
    for digest in digests_in(text):
        with suppress(OSError), open(f"{record.folder}/images/{digest}", "rb") as file:
            found.append(Image(file.read()))
    return found
