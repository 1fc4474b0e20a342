"""Where the parts of one checkout are, and how crew touches the parts that its worker can write to."""

import os
import re
from collections.abc import Iterator

from msgspec import Struct

from confine.model.paths import within
from confine.model.spec import Checkout, Submodule
from confine.no_links import entered, open_plain
from confine.policy.given import checkouts

OBJECT_ID = re.compile(r"[0-9a-f]{40}([0-9a-f]{24})?")
_MOST_TEXT = 2**26


class CheckoutPaths(Struct, frozen=True):
    folder: str
    git_folder: str
    alternates: str
    """The user's objects and the worker's git settings. The worker can only read them."""
    shadow: str
    """crew's own repository for this checkout. No worker can reach it."""

    @property
    def worker_settings(self) -> str:
        return f"{self.alternates}/{checkouts.SETTINGS}"

    def of(self, submodule: Submodule) -> "CheckoutPaths":
        inner = (f"{place}/modules/{submodule.name}" for place in (self.git_folder, self.alternates, self.shadow))
        return CheckoutPaths(f"{self.folder}/{submodule.path}", *inner)

    def with_submodules(self, checkout: Checkout) -> Iterator["CheckoutPaths"]:
        """These, and those of each submodule that crew checked out, at any depth."""
        yield self
        for submodule in checkout.submodules:
            yield from self.of(submodule).with_submodules(submodule.checkout)

    def nested(self, path: str) -> "CheckoutPaths | None":
        """The repository at a path, whoever made it, if its git folder is in the checkout too. Only for reading."""
        folder = f"{self.folder}/{path}"
        link = CheckoutPaths(folder, folder, "", "").read(".git").removeprefix("gitdir: ")
        git_folder = os.path.normpath(os.path.join(folder, link or ".git"))
        is_inside = within(git_folder, self.folder) or within(git_folder, self.git_folder)
        if "\0" in link or not is_inside or os.path.realpath(git_folder) != git_folder:
            return None
        paths = CheckoutPaths(folder, git_folder, "", "")
        return paths if paths.read("HEAD") else None

    def read(self, name: str) -> str:
        """A file of the worker's git folder, or nothing."""
        try:
            with open_plain(f"{self.git_folder}/{name}") as file:
                return os.fsdecode(file.read(_MOST_TEXT)).strip()
        except OSError:
            return ""

    def refs(self) -> dict[str, str]:
        """Read without git. crew makes each checkout with refs as files, whatever the user's own repository has."""
        packed = (line.partition(" ") for line in self.read("packed-refs").split("\n"))
        refs = {name: value for value, _, name in packed}
        for parent, _, names in os.walk(f"{self.git_folder}/refs"):
            for name in names:
                ref = os.path.relpath(f"{parent}/{name}", self.git_folder)
                refs[ref] = self.read(ref)
        return {name: value for name, value in refs.items() if OBJECT_ID.fullmatch(value)}

    def head(self, refs: dict[str, str]) -> str | None:
        pointer = self.read("HEAD").removeprefix("ref: ")
        return pointer if OBJECT_ID.fullmatch(pointer) else refs.get(pointer)

    def write(self, name: str, text: str) -> None:
        """Replace a file of the worker's git folder under git's own lock. Raises OSError if git holds that."""
        parent, leaf = os.path.split(f"{self.git_folder}/{name}")
        with entered(parent, make_below=self.git_folder) as folder:
            if text and self.read(f"{name}.lock") == text.strip():  # crew was killed at this very step
                os.unlink(f"{leaf}.lock", dir_fd=folder)
            lock = os.open(f"{leaf}.lock", os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666, dir_fd=folder)
            try:
                with open(lock, "wb") as file:
                    file.write(os.fsencode(text))
                os.rename(f"{leaf}.lock", leaf, src_dir_fd=folder, dst_dir_fd=folder)
            except OSError:
                os.unlink(f"{leaf}.lock", dir_fd=folder)
                raise


def ref_files(refs: dict[str, str]) -> dict[str, str]:
    """The files of a new git folder that has these refs, with their texts. A symbolic one can't be packed."""
    symbolic = {name: f"{value}\n" for name, value in refs.items() if value.startswith("ref: ")}
    packed = "".join(f"{value} {name}\n" for name, value in refs.items() if name not in symbolic)
    return {"packed-refs": packed, **symbolic}


def read_text(path: str) -> str:
    """A file of the user's or of crew's, or nothing if it is not there."""
    if not os.path.isfile(path):
        return ""
    with open(path, "rb") as file:
        return os.fsdecode(file.read())


def write_text(path: str, text: str) -> None:
    """Replace a file in a place that no worker can write to."""
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with open(f"{path}.new", "wb") as file:
        file.write(os.fsencode(text))
    os.replace(f"{path}.new", path)
