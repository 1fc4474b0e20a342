"""Which hooks the user has, and which of their files make up those hooks."""

import os
import re
from collections.abc import Iterator
from functools import cached_property
from typing import Any

from confine import files
from confine.model.paths import within
from confine.policy import mentions
from confine.policy.git import HOOK_EVENTS, Setting
from confine.policy.given.environment import holds_secret
from confine.policy.given.tools import catalogue
from confine.policy.places import steps_to
from confine.policy.runnable import HOOK_MANAGERS
from confine.workspace.git.repository import Repository

_MOST_SCRIPTS = 200
_ONLY_LFS = re.compile(r'#!/bin/sh\ncommand -v git-lfs [^\n]*\ngit lfs pre-push "\$@"\s*')
_STARTS = r"exec|env|then|else|do|if|entry:|run:|\.|source|(?:ba|da|z)?sh|python[\d.]*|node|tsx|ruby|perl|run"
_PROGRAM = re.compile(
    rf"""(?m)(?=(?:^|[;&|(!{{`]|(?<![^\s/"'])(?:{_STARTS})[ \t])[ \t]*(?:-\S+[ \t]+)*([^\s;&|()<>`]+))"""
)
"""A word that a shell line runs, as against one that it passes to a program for checking."""
_RULES = re.compile(
    r"\.(lintstagedrc|commitlintrc|huskyrc|secretlintrc|simple-git-hooks).*|(lint-staged|commitlint)\.config\..*"
    r"|\.gitleaks(\.toml|ignore)|\.gitlint|\.secrets\.baseline|\.gitallowed|\.talismanrc|\.gitguardian\.ya?ml"
)
"""The settings of tools that hooks are made of. With one of these, a worker could tell a hook what to let through."""
_TASK_FILES = {"make": ("GNUmakefile", "makefile", "Makefile"), "just": ("justfile", "Justfile", ".justfile")}
_PACKAGE_KEYS = ("scripts", "lint-staged", "husky", "simple-git-hooks", "commitlint")
_INSTALLED = ("node_modules", "vendor", "bundle")
_GITS_OWN = re.compile(r"(core|extensions|include|includeif|hook|http|url|credential|remote|submodule|lfs|gpg)\..*")


class InstalledHooks:
    def __init__(self, repository: Repository) -> None:
        self._repository = repository
        self._top = repository.top
        self.folder = repository.hooks

    def has(self, event: str) -> bool:
        return self._has_file(event) or self.is_configured(event)

    def is_configured(self, event: str) -> bool:
        """Whether config defines a hook for it. A git before 2.54 passes those over."""
        settings = self._repository.settings
        named = (key for key, value in settings if value == event and re.fullmatch(r"hook\..*\.event", key))
        switches = [key.removesuffix("event") + "enabled" for key in named]
        is_on = any(not self._repository.matching(re.escape(key)) or self._repository.is_on(key) for key in switches)
        if not is_on:
            return False
        usage = self._repository.git.run("hook", "-h")
        return b"hook list" in usage.stdout + usage.stderr

    def _has_file(self, event: str) -> bool:
        path = f"{self.folder}/{event}"
        if not os.path.isfile(path) or not os.access(path, os.X_OK):
            return False
        text = mentions.text_of(path)
        if self.folder.endswith("/.husky/_") and text.rstrip().endswith('/h"'):  # husky has a stub for every event
            return os.path.isfile(f"{os.path.dirname(self.folder)}/{event}")
        return not _ONLY_LFS.fullmatch(text)  # crew sends the large files itself

    @cached_property
    def _texts(self) -> dict[str, str]:
        """Each hook, each file that says what a hook does, and each script that one of those runs, with its text."""
        folders = (self.folder, *self._husky)
        ahead = [f"{folder}/{event}" for folder in folders for event in HOOK_EVENTS]
        ahead += [f"{self._top}/{name}" for name in HOOK_MANAGERS]
        ahead += [path for command in self._commands for path in self._programs_in(command, self._top)]
        texts: dict[str, str] = {}
        while ahead and len(texts) < _MOST_SCRIPTS:
            path = ahead.pop(0)
            if path not in texts and os.path.isfile(path):
                text = mentions.text_of(path)
                texts[path] = "" if "\0" in text else re.sub(r"(?m)^\s*#(?!!).*", "", text)
                ahead += self._programs_in(texts[path], os.path.dirname(path))
        return texts

    @property
    def _commands(self) -> list[str]:
        return list(self._repository.matching(r"hook\..*\.command").values())

    @property
    def _husky(self) -> list[str]:
        return [os.path.dirname(self.folder)] if self.folder.endswith("/.husky/_") else []

    @cached_property
    def _words(self) -> set[str]:
        return set(re.findall(r"[\w-]+", "\n".join([*self._texts.values(), *self._commands]).lower()))

    def _programs_in(self, text: str, own_folder: str) -> Iterator[str]:
        text = re.sub(r"\$\(dirname [^()]*\)|\$\{0%/\*\}", "$HERE", text)
        text = re.sub(r"\$\(git rev-parse --show-toplevel\)", ".", text)
        variables = {**self._repository.places.env, "HERE": own_folder}
        named = mentions.paths_in(text, self._top, variables)
        yield from (path for path in named if os.path.isfile(path) and os.access(path, os.X_OK))
        for word in _PROGRAM.findall(text):
            word = re.sub("[\"'\0]|,.*", "", word)
            relative = re.sub(r"^\$\{?\w+\}?/", "", word)  # after a variable that the script sets itself
            for spelling in (mentions.expand(word, variables), relative, f"{own_folder}/{relative}"):
                if os.path.isfile(path := os.path.normpath(os.path.join(self._top, spelling))):
                    yield path
                    break

    def in_work_tree(self, names_at_top: list[str]) -> list[str]:
        """The paths that must be as the user has them, or absent if they have none. The names are the work's."""
        if self._repository.bare:
            return []
        paths = [self.folder, *self._husky, *(step for path in self._texts for step in steps_to(path))]
        inside = {os.path.relpath(path, self._top) for path in paths if self._is_in_work_tree(path)}
        inside |= {*HOOK_MANAGERS, *filter(_RULES.fullmatch, (*os.listdir(self._top), *names_at_top))}
        inside |= {name for program, names in _TASK_FILES.items() if program in self._words for name in names}
        return sorted(path for path in inside if not any(within(path, other) for other in inside - {path}))

    def _is_in_work_tree(self, path: str) -> bool:
        return within(path, self._top) and path != self._top and not within(path, self._repository.common)

    def is_changed_by(self, package: bytes) -> bool:
        """Whether this `package.json` would have a hook run something else than the user's own does."""
        versions = (package, os.fsencode(mentions.text_of(f"{self._top}/package.json")))
        theirs, users = (files.decode(version, dict[str, Any]) or {} for version in versions)
        return bool(users) and any(theirs.get(key) != users.get(key) for key in _PACKAGE_KEYS)

    def outside(self) -> list[str]:
        """The hooks and their scripts that are not in the repository, with the links on the way."""
        steps = (step for path in (self.folder, *self._texts) for step in steps_to(path))
        repository = (self._top, self._repository.common)
        return sorted({step for step in steps if not any(within(step, place) for place in repository)})

    def data_files(self) -> set[str]:
        """The files that the hooks name, such as a list of patterns."""
        texts, variables = (*self._texts.values(), *self._commands), self._repository.places.env
        named = {path for text in texts for path in mentions.paths_in(text, self._top, variables)}
        return {os.path.realpath(path) for path in named if os.path.isfile(path)}

    def tools(self) -> list[str]:
        """The ignored folders where the user has installed the project's tools. Other ignored files may be secret."""
        if self._repository.bare:
            return []
        listed = self._repository.git.fields("ls-files", "-z", "-oi", "--exclude-standard", "--directory")
        folders = (f"{self._top}/{path[:-1]}" for path in listed if path.endswith("/"))
        return [os.path.relpath(folder, self._top) for folder in folders if _is_installation(folder)]

    def settings(self) -> list[Setting]:
        """The user's git settings in the sections that the hooks mention, such as git-secrets' patterns."""
        return [
            (key, value)
            for key, value in self._repository.settings
            if key.partition(".")[0] in self._words
            and not _GITS_OWN.fullmatch(key)
            and not holds_secret(key.rpartition(".")[2], value)
        ]


def _is_installation(folder: str) -> bool:
    marks = catalogue().installation.marks
    return os.path.basename(folder) in _INSTALLED or any(os.path.exists(f"{folder}/{mark}") for mark in marks)
