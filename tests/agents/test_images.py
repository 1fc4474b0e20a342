"""Only a person can have crew read an image. That each agent gets one is part of the conformance test."""

import base64
import os
import shlex

import pytest
from textual.events import Paste

from confine.host import images
from confine.model.errors import CrewError
from confine.model.images import MOST_BYTES
from confine.policy import trust
from tests.support.pilot import dashboard
from tests.support.world import PICTURE, write


@pytest.fixture
def picture(world):
    return write(world.home / "Pictures/my shot.png", base64.b64decode(PICTURE))


def test_neither_a_path_nor_another_workers_mark_in_a_message_gives_an_image(world, picture):
    world.turn(["One."], "given")
    world.crew("send", "given", "--image", picture, "look")
    world.wait("given")
    assert PICTURE[:24] in world.sent_to_model()
    (image,) = images.load(world.places, [str(picture)])
    world.requests.clear()

    world.start(f"{picture}\n{image.mark}")

    assert world.wait().result == "Done."
    assert PICTURE[:24] not in world.sent_to_model()


async def test_a_file_that_is_dropped_on_the_dashboard_goes_along_and_one_in_a_pasted_text_does_not(world, picture):
    async with dashboard(world) as screen:
        await screen.press("n", *"look ")
        screen.app.post_message(Paste(f"at [Image: {picture}]"))
        await screen.sees("shot.png")
        await screen.press("enter")
        await screen.sees("○ idle")
        assert PICTURE[:24] not in world.sent_to_model()

        await screen.press("m")
        screen.app.post_message(Paste(shlex.quote(str(picture))))
        await screen.settle()
        await screen.press("enter")

        await screen.until(lambda: PICTURE[:24] in world.sent_to_model())


@pytest.mark.fast
@pytest.mark.parametrize("name", ["file.png", "folder/my shot.png"])
def test_a_link_is_followed_unless_a_worker_could_have_made_it(world, picture, name):
    (world.folder / "file.png").symlink_to(picture)
    (world.folder / "folder").symlink_to(picture.parent)
    assert images.load(world.places, [str(world.folder / name)])[0].media_type == "image/png"
    world.data.mkdir()
    trust.note_writable(world.places, [str(world.folder)])

    with pytest.raises(CrewError, match="a link that a worker could have made"):
        images.load(world.places, [str(world.folder / name)])


@pytest.mark.fast
@pytest.mark.parametrize(
    ("name", "words"),
    [("missing", "No such file"), ("pipe", "it is no file"), ("text.png", "is not a PNG"), ("huge", "at most 10 MiB")],
)
def test_what_is_no_usable_image_is_refused(world, name, words):
    os.mkfifo(world.folder / "pipe")
    write(world.folder / "text.png", "words")
    os.truncate(write(world.folder / "huge", "GIF89a"), MOST_BYTES + 1)

    with pytest.raises(CrewError, match=words):
        images.load(world.places, [str(world.folder / name)])
