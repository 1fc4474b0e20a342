"""Has the user's hooks judge a commit or a push, in the order and with the input that git would give them."""

import shlex
from collections.abc import Sequence
from functools import cached_property

from msgspec import Struct

from confine.model.changes import name_some
from confine.model.credentials import without_logins
from confine.model.errors import CrewError, Mendable
from confine.model.text import clean, clip, one_line
from confine.workspace.git.shadow import Shadow
from confine.workspace.hooks.installed import InstalledHooks
from confine.workspace.hooks.stage import Sandbox, Stage

_MOST_SAID = 4000
_OR_SKIP = "To skip your hooks, add --no-verify."
_MEND = "Have the worker mend that."


class _Commit(Struct, frozen=True):
    tree: str
    parents: Sequence[str]
    message: str
    author: str
    """As git spells it: the name, the address in angle brackets, and the time."""
    first_hook: str

    @property
    def message_file(self) -> str:
        return "MERGE_MSG" if len(self.parents) > 1 else "COMMIT_EDITMSG"


class Hooks:
    """For any shadow, with or without a worker. A sandbox is started only for an event that has a hook."""

    def __init__(self, shadow: Shadow, sandbox: Sandbox | None) -> None:
        """Without a sandbox the hooks are skipped, as with `--no-verify`."""
        self._shadow = shadow
        self._sandbox = sandbox
        self._passed: set[str] = set()

    @cached_property
    def _installed(self) -> InstalledHooks:
        return InstalledHooks(self._shadow.need_repository())

    def _has(self, *events: str) -> bool:
        return self._sandbox is not None and any(map(self._installed.has, events))

    def commit(
        self, tree: str, parents: Sequence[str], message: str, branch: str = "", *, is_merge: bool = False
    ) -> str:
        """Make a commit in the user's name, for `branch` or else the worker's. Raises if a hook refuses it.

        A hook may reword the message. It may not change the files, since those are what was reviewed and checked.
        """
        shadow, first = self._shadow, "pre-merge-commit" if is_merge else "pre-commit"
        if self._has(first, "prepare-commit-msg", "commit-msg"):
            tree, author = shadow.git("rev-parse", f"{tree}^{{tree}}"), shadow.as_user()("var", "GIT_AUTHOR_IDENT")
            message = self._judge(_Commit(tree, parents, clean(message), author, first), branch)
        commit = shadow.commit_as_user(tree, tuple(parents), message)
        if self._sandbox:
            self._passed.add(commit)
        return commit

    def _judge(self, commit: _Commit, branch: str) -> str:
        """Returns the message as the hooks have left it."""
        subject = one_line(commit.message.partition("\n")[0], 72)
        with Stage(self._shadow, self._installed, branch or self._shadow.checkout.branch) as stage:
            steps = self._steps(stage, commit, "new", prepares=True)
            steps.append(f"git diff-index --cached -z --name-only {commit.tree} >.git/crew/changed")
            if refused := self._run(stage, [*commit.parents, commit.tree], steps):
                hook, said = refused
                fix, request = _MEND, "Mend that"
                if hook != commit.first_hook:
                    fix = "Have the worker commit, or use crew merge --message."
                    request = "Commit your work, with a message that passes"
                raise _refusal(f'Your {hook} hook refused the commit "{subject}"', said, fix, request)
            if changed := stage.result("crew/changed").split("\0")[:-1]:
                reason = f"Your hooks rewrite {name_some(changed)}, so the commit would not hold what was checked."
                fix = f"Nothing was changed. Have the worker format those files as the hooks do, and commit. {_OR_SKIP}"
                raise Mendable(reason, fix, "Format those files as the hooks do, and commit")
            message = self._shadow.git("stripspace", stdin=stage.result(commit.message_file))
        if not message:
            raise _refusal("Your hooks left the commit without a message", "", "Mend the hook.")
        return message

    def check_history(self, tip: str) -> None:
        """Judge each commit that `tip` would bring to the user's repository, as if it were being made.

        Nothing shows whether hooks ran when it was: the worker may have skipped them, and a host has none.
        """
        shadow, notes = self._shadow, self._shadow.notes
        if self._sandbox and not self._has("pre-commit", "pre-merge-commit", "commit-msg"):
            return
        ahead = shadow.git.commits([tip], [shadow.target()])
        new = {*shadow.git.commits([tip], [*shadow.tips(), *notes.seen, *notes.given_commits]), *notes.unverified}
        new -= {*self._passed, *(commit for commit, _ in notes.stand_ins)}
        names = [name for name in reversed(ahead) if name in new]
        if names and self._sandbox:
            self._judge_again(names, tip)
        unverified = sorted(set(notes.unverified) - set(names) if self._sandbox else {*notes.unverified, *names})
        if unverified != notes.unverified:
            notes.unverified = unverified
            shadow.save()

    def _judge_again(self, names: list[str], tip: str) -> None:
        commits = {name: self._read(name) for name in names}
        with Stage(self._shadow, self._installed, self._shadow.checkout.branch) as stage:
            steps = [
                step for name, commit in commits.items() for step in self._steps(stage, commit, name, prepares=False)
            ]
            if refused := self._run(stage, [tip], steps):
                hook, said = refused
                name = stage.result("crew/commit") if stage.result("crew/commit") in commits else names[-1]
                subject = one_line(commits[name].message.partition("\n")[0], 72)
                fix = "Have the worker amend that commit. crew merge --squash brings only the files as they are now."
                raise _refusal(f'Your {hook} hook refused the commit {name[:12]} "{subject}"', said, fix, "Amend it")
        self._passed.update(names)

    def _read(self, name: str) -> _Commit:
        git, layout = self._shadow.git, "--format=%T%x00%P%x00%an <%ae> %ad%x00%B"
        tree, parents, author, message = git("log", "-1", "--date=raw", layout, name).split("\0", 3)
        # git makes a clean merge by itself. One with changes of its own was made by `git commit`.
        is_clean_merge = " " in parents and not git("diff-tree", "--cc", "--no-commit-id", name)
        return _Commit(tree, parents.split(), message, author, "pre-merge-commit" if is_clean_merge else "pre-commit")

    def check_push(self, remote: str, branch: str, tip: str) -> None:
        """Raises if `pre-push` refuses. Like git, this asks each of the remote's addresses where its branch is."""
        if not self._has("pre-push"):
            return
        repository, ref = self._shadow.need_repository(), f"refs/heads/{branch}"
        git, steps = repository.pushing_to(remote), [f"enter {tip} {tip}"]
        with Stage(self._shadow, self._installed, branch) as stage:
            for number, url in enumerate(repository.push_addresses(remote)):
                listed = (line.split("\t") for line in (git.maybe("ls-remote", "--", url, ref) or "").splitlines())
                old = next((fields[0] for fields in listed if fields[1:] == [ref]), "0" * len(tip))
                updates = stage.lend(f"push-{number}", "" if old == tip else f"{ref} {tip} {ref} {old}\n")
                arguments = shlex.join([remote, without_logins(url)])
                if self._installed.is_configured("pre-push"):
                    steps.append(f"hook pre-push git hook run --to-stdin={updates} pre-push -- {arguments}")
                else:  # git before 2.40 can't give a hook its input
                    hook = '"$(git rev-parse --path-format=absolute --git-path hooks)/pre-push"'
                    steps.append(f"hook pre-push {hook} {arguments} <{updates}")
            if refused := self._run(stage, [tip], steps):
                raise _refusal(f"Your pre-push hook refused to push {branch}", refused[1], _MEND, "Mend that")

    def _steps(self, stage: Stage, commit: _Commit, name: str, *, prepares: bool) -> list[str]:
        """With `prepares`, the message is still open to `prepare-commit-msg`."""
        person, _, rest = commit.author.partition("<")
        address, _, date = rest.partition("> ")
        author = (f"GIT_AUTHOR_NAME={person.strip()}", f"GIT_AUTHOR_EMAIL={address}", f"GIT_AUTHOR_DATE=@{date}")
        first, *others = commit.parents or [""]
        file, message = f".git/{commit.message_file}", stage.lend(f"message-{name}", commit.message.rstrip() + "\n")
        state = [f"cat {message} >{file}", *(f"echo {parent} >>.git/MERGE_HEAD" for parent in others)]

        def call(event: str, *arguments: str) -> list[str]:
            return [shlex.join(["commit_hook", event, *arguments])] if self._has(event) else []

        judge = call(commit.first_hook)
        return [
            f"echo {name} >.git/crew/commit",
            f"enter '{first}' {commit.tree}",
            f"export {shlex.join(author)}",
            *([*judge, *state] if commit.first_hook == "pre-merge-commit" else [*state, *judge]),
            *(call("prepare-commit-msg", file, "merge" if others else "message") if prepares else []),
            *call("commit-msg", file),
        ]

    def _run(self, stage: Stage, wanted: Sequence[str], steps: list[str]) -> tuple[str, str] | None:
        """The hook that has refused, and its words."""
        assert self._sandbox is not None
        ran = stage.run(self._sandbox, wanted, steps)
        hook = one_line(stage.result("crew/hook"), 20)
        if ran.code and not hook:
            raise _refusal("Your hooks could not be run", ran.output, "Mend that.")
        # A scanner that can't read its patterns finds nothing, and passes.
        if missed := sorted(self._installed.data_files().intersection(ran.withheld)):
            what = f"Your hooks read {name_some(missed)}, which the worker's profile does not give"
            fix = "List that under `readable` in a profile, and resume the worker with --profile."
            raise _refusal(what, ran.output, fix)
        return (hook, ran.output) if ran.code else None


def _refusal(what: str, said: str, fix: str, request: str | None = None) -> CrewError:
    """With a `request` if the worker could mend it."""
    words = clip(clean(said).strip(), _MOST_SAID)
    reason, fix = f"{what}:\n{words}" if words else f"{what}.", f"Nothing was changed. {fix} {_OR_SKIP}"
    return Mendable(reason, fix, request) if request else CrewError(reason, fix)
