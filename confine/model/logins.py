"""Keeps the passwords and tokens in URLs from workers."""

import re

_URL = re.compile(r"(?i)([a-z][a-z0-9+.-]{0,30}://)((?:(?![,|;][a-z][a-z0-9+.-]{0,30}://)\S)*)")
"""It ends at a space, or where the next URL of a list begins."""
_HOST_THEN_PATH = re.compile(r"(\[[^\]]*\]|[^/:@]*)(:\d+)?/")


def without_logins(text: str) -> str:
    """Takes the login and the query from each URL in a text. Registries take tokens in both, and as user names.

    An SSH address keeps its user name, which is no secret.
    """

    def cleaned(found: re.Match[str]) -> str:
        scheme, rest = found.groups()
        if "@" in rest and not _HOST_THEN_PATH.match(rest):
            # People leave a / or an @ in a password unescaped, so the login runs to the last @ before the host's path.
            first = rest.index("@")
            end = rest.rindex("@", 0, (rest + "/").index("/", first))
            login, rest = rest[:end], rest[end + 1 :]
            rest = f"{login.partition(':')[0]}@{rest}" if "ssh" in scheme else rest
        return str(scheme + re.sub(r"\?[^,|\"']*", "", rest))

    return _URL.sub(cleaned, text)
