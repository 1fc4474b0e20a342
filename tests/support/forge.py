"""A scripted GitHub on loopback, for the real `gh`. Its branches are those of a bare repository.

gh speaks plain HTTP to the host `github.localhost`, and this server is its proxy.
"""

import json
import re
import shlex
from contextlib import contextmanager

from tests.support.checkouts import add_origin
from tests.support.http_server import Handler, serving
from tests.support.world import PROJECT, need, write

SITE = "http://github.localhost/acme/app"
_PAGE = 2
_REPOSITORY = {
    "id": "R", "name": "app", "owner": {"login": "acme"}, "hasIssuesEnabled": True, "viewerPermission": "WRITE",
    "defaultBranchRef": {"name": "main"},
}  # fmt: skip


def said(body, state="SUBMITTED", login="ana"):
    author = {"author": {"login": login}, "authorAssociation": "MEMBER"}
    return author | {"body": body, "state": state, "isMinimized": False}


def thread(body, *, resolved=False):
    place = {"path": "fix", "line": 1, "originalLine": 1}
    return place | {"isResolved": resolved, "isOutdated": False, "comments": {"nodes": [said(body)]}}


def job(number, name, conclusion):
    details = f"{SITE}/actions/runs/1/job/{number}"
    return {"name": name, "conclusion": conclusion, "databaseId": number, "detailsUrl": details, "summary": None}


def _page(nodes, after=None):
    start = int(after or 0)
    more = {"hasNextPage": start + _PAGE < len(nodes), "endCursor": str(start + _PAGE)}
    return {"nodes": nodes[start : start + _PAGE], "pageInfo": more}


class Forge:
    def __init__(self, world):
        self.world = world
        self.origin = add_origin(world)
        self.issues, self.pulls, self.logs = {}, {}, {}
        self.asked = []
        """The name of each GraphQL operation."""
        self.headers = {}
        self.refusal = None
        """The status and body of every answer."""

    def merge(self, number):
        """By squash, and the branch is deleted."""
        pull = self.pulls[number]
        pull |= {"state": "MERGED", "headRefOid": self._head(pull)}
        squash = self._git("commit-tree", "-p", "main", "-m", "Squashed", pull["headRefOid"] + "^{tree}")
        self._git("update-ref", "refs/heads/main", squash)
        self._git("branch", "-D", pull["headRefName"])

    def answer(self, query, variables):
        name = re.search(r"(?:query|mutation) (\w+)", query)[1]
        self.asked.append(name)
        given = variables.get("input", {})
        match name:
            case "RepositoryInfo":
                return {"repository": _REPOSITORY}
            case "IssueByNumber":
                return {"repository": {"hasIssuesEnabled": True, "issue": self.issues.get(variables["number"])}}
            case "PullRequestForBranch":
                found = [pull for pull in self.pulls.values() if pull["headRefName"] == variables["headRefName"]]
                fields = ("number", "url", "state", "baseRefName", "headRefName")
                nodes = [{key: pull[key] for key in fields} for pull in found if pull["state"] == "OPEN"]
                return {"repository": {"pullRequests": {"nodes": nodes}, "defaultBranchRef": {"name": "main"}}}
            case "PullRequestCreate":
                number = len(self.pulls) + 1
                made = {"id": str(number), "url": f"{SITE}/pull/{number}"}
                empty = {"ci": None, "decision": None, "runs": [], "threads": [], "reviews": []}
                self.pulls[number] = {"number": number, "state": "OPEN", "draft": False} | made | empty | given
                return {"createPullRequest": {"pullRequest": made}}
            case "Edit" | "ToDraft":
                self.pulls[int(given["pullRequestId"])] |= given if name == "Edit" else {"draft": True}
                return {"changed": {"clientMutationId": None}}
            case "Standings":
                wanted = re.findall(r"(\w+): pullRequest\(number: (\d+)\)", query)
                return {"repository": {alias: self._pull(int(number)) for alias, number in wanted}}
            case "Listed":
                return {"repository": {"pullRequest": self._pull(variables["number"], variables["after"])}}
        raise AssertionError(query)

    def _pull(self, number, after=None):
        pull = self.pulls[number]
        rollup = {"statusCheckRollup": pull["ci"] and {"state": pull["ci"], "contexts": _page(pull["runs"], after)}}
        return {
            "id": pull["id"],
            "state": pull["state"],
            "isDraft": pull["draft"],
            "headRefOid": self._head(pull),
            "mergeable": "MERGEABLE",
            "reviewDecision": pull["decision"],
            "commits": {"nodes": [{"commit": rollup}]},
            "latestOpinionatedReviews": {"nodes": list({r["author"]["login"]: r for r in pull["reviews"]}.values())},
            "reviews": _page(pull["reviews"], after),
            "reviewThreads": _page(pull["threads"], after),
        }

    def _head(self, pull):
        return pull.get("headRefOid") or self._git("rev-parse", pull["headRefName"])

    def _git(self, *arguments):
        return self.world.git(*arguments, cwd=self.origin)


class _Api(Handler):
    def do_POST(self):
        forge, request = self.server.forge, json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if forge.refusal:
            forge.asked.append("refused")
            self._reply(forge.refusal[0], json.dumps(forge.refusal[1]))
            return
        answer = {"data": forge.answer(request["query"], request.get("variables") or {})}
        if answer["data"].get("repository", {}).get("issue", True) is None:
            message = "Could not resolve to an issue or pull request with that number."
            answer["errors"] = [{"type": "NOT_FOUND", "path": ["repository", "issue"], "message": message}]
        self._reply(200, json.dumps(answer))

    def do_GET(self):
        """A job's log is at another address, to which the API points."""
        number = int(re.search(r"/(?:jobs|stored)/(\d+)", self.path)[1])
        if "/stored/" in self.path:
            self._reply(200, self.server.forge.logs[number], **{"Content-Type": "text/plain"})
        elif number in self.server.forge.logs:
            self._reply(302, "", Location=f"http://logs.github.localhost/stored/{number}")
        else:
            self._reply(410, '{"message": "Gone"}')

    def _reply(self, status, text, **headers):
        usual = {"Content-Type": "application/json", "Content-Length": len(text.encode())}
        self.send_response(status)
        for name, value in (usual | self.server.forge.headers | headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(text.encode())


@contextmanager
def github(world):
    """For a world that has a repository. Its `gh` is the real one, signed in to this server."""
    own, forge = PROJECT / ".tools/gh/bin/gh", Forge(world)
    program = shlex.quote(str(own if own.exists() else need("gh")))
    world.git("remote", "add", "github", f"{SITE}.git")
    write(world.home / ".config/gh/config.yml", 'version: "1"\n')
    write(world.home / ".config/gh/hosts.yml", "github.localhost:\n  user: me\n  oauth_token: dummy\n")
    with serving(_Api, forge=forge) as server:
        proxy = f"HTTP_PROXY=http://{server.address} HTTPS_PROXY=http://{server.address}"
        write(world.bin / "gh", f'#!/bin/sh\nGH_TELEMETRY=0 {proxy} exec {program} "$@"\n')
        yield forge
