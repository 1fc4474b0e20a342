"""A small evaluator for the Seatbelt profiles that crew writes.

It checks crew's logic against the precedence that others have reported. It says nothing about Apple's kernel.
"""

import re


def parse(text):
    stack = [[]]
    for token in re.findall(r'#?"[^"]*"|[()]|[^\s()]+', text):
        if token == "(":
            stack.append([])
        elif token == ")":
            finished = stack.pop()
            stack[-1].append(finished)
        else:
            stack[-1].append(token)
    (forms,) = stack
    return forms


class Evaluator:
    def __init__(self, compiled):
        self._parameters = compiled.parameters
        self._rules = [form for form in parse(compiled.text) if form[0] in ("allow", "deny")]

    def allows(self, operation, path, vnode="REGULAR-FILE"):
        """A named operation beats a wildcard, then a filtered rule beats a bare one, and only then the later wins."""
        verdicts = []
        for order, (verdict, *rest) in enumerate(self._rules):
            filters = [part for part in rest if isinstance(part, list) and part[0] != "with"]
            ranks = [rank for name in rest if isinstance(name, str) and (rank := _rank(name, operation)) is not None]
            if ranks and (not filters or any(self._matches(part, path, vnode) for part in filters)):
                verdicts.append((max(ranks), bool(filters), order, verdict))
        return max(verdicts)[-1] == "allow"

    def _matches(self, form, path, vnode):
        match form:
            case ["literal", value]:
                return path == self._text(value)
            case ["subpath", value]:
                return (path + "/").startswith(self._text(value).rstrip("/") + "/")
            case ["regex", value]:
                return re.search(self._text(value), path) is not None
            case ["require-all", *parts]:
                return all(self._matches(part, path, vnode) for part in parts)
            case ["sysctl-name-prefix", value]:
                return path.startswith(self._text(value))
            case ["vnode-type", kind]:
                return kind == vnode
            case ["remote", "ip", value]:
                return self._text(value) in ("*:*", path)
        raise AssertionError(f"unknown filter: {form}")

    def _text(self, form):
        match form:
            case ["param", name]:
                return self._parameters[self._text(name)]
            case ["regex-quote", value]:
                return re.escape(self._text(value))
            case ["string-append", *parts]:
                return "".join(map(self._text, parts))
        return form.lstrip("#")[1:-1]


def _rank(name, operation):
    if name == operation:
        return 2
    if name.endswith("*") and operation.startswith(name[:-1]):
        return 1
    return 0 if name == "default" else None
