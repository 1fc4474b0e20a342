"""ChatGPT's tokens are JWTs, from which an agent reads whose account it is. So a stand-in has to be one too."""

import base64
import json
import time

from confine import files
from confine.agents.reading import Json
from confine.model.credentials import new_stand_in

_CLAIMS = ("email", "https://api.openai.com/auth", "https://api.openai.com/profile")
"""They say whose account it is, and on which plan."""
YEAR = 365 * 86400


def stand_in_for(token: str) -> str:
    """One that names the same account and that nobody has signed. It is never due for renewal."""
    claims = {name: value for name, value in claims_of(token).items() if name in _CLAIMS}
    parts = ({"alg": "none"}, claims | {"exp": int(time.time()) + YEAR})
    encoded = (base64.urlsafe_b64encode(json.dumps(part).encode()).decode().rstrip("=") for part in parts)
    return ".".join([*encoded, new_stand_in()])


def claims_of(token: str) -> Json:
    try:
        return files.decode(base64.urlsafe_b64decode(token.split(".")[1] + "=="), Json) or {}
    except (IndexError, ValueError):
        return {}
