"""A scripted stand-in for the Messages API, on loopback. It is the only part of the demo that is not real."""

import itertools
import json
import re
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

Json = dict[str, Any]


@dataclass(frozen=True)
class Call:
    tool: str
    input: Json


@dataclass(frozen=True)
class Thought:
    text: str


def bash(command: str) -> Call:
    return Call("Bash", {"command": command})


Step = str | Call | Sequence[str | Call | Thought] | int
"""One answer: prose, tool calls, both, or an HTTP status to fail with."""


class ScriptedModel(ThreadingHTTPServer):
    """The newest user message that holds a script's key chooses that script. Each answer since moves it on a step."""

    daemon_threads = True
    request_queue_size = 128

    def __init__(self, fallback: str = "Done.", word_delay: float = 0) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.scripts: dict[str, Sequence[Step]] = {}
        self.on_request: Callable[[Json], None] = lambda request: None
        self.keys: set[str] = set()
        """Each key that a call has come with."""
        self.headers: dict[str, str] = {}
        """They go with each answer."""
        self.word_delay = word_delay
        self._fallback = fallback
        self._ids = itertools.count(1)
        threading.Thread(target=self.serve_forever, args=(0.05,), name="scripted model", daemon=True).start()

    @property
    def env(self) -> dict[str, str]:
        return {
            "ANTHROPIC_BASE_URL": f"http://127.0.0.1:{self.server_port}",
            "ANTHROPIC_API_KEY": "dummy-key",
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        }

    def stop(self) -> None:
        self.shutdown()
        self.server_close()

    def handle_error(self, request: Any, client_address: Any) -> None:
        """A killed worker drops its connection. That is no news, and a traceback would land on the dashboard."""

    def choose(self, turns: list[tuple[bool, str]]) -> Step:
        """`turns` holds, for each message, whether the model said it, and its text."""
        answers = 0
        for from_model, text in reversed(turns):
            answers += from_model
            if not from_model and (key := max((k for k in self.scripts if k in text), key=text.rfind, default=None)):
                script = self.scripts[key]
                return script[answers] if answers < len(script) else self._fallback
        return self._fallback

    def stream(self, request: Json, step: str | Call | Sequence[str | Call | Thought]) -> Iterator[Json]:
        blocks = [step] if isinstance(step, str | Call) else step
        usage = {"input_tokens": len(json.dumps(request)) // 4, "output_tokens": 1}
        message = {"id": f"msg_{next(self._ids)}", "type": "message", "role": "assistant", "model": request["model"]}
        yield {"type": "message_start", "message": message | {"content": [], "usage": usage}}
        for index, block in enumerate(blocks):
            if isinstance(block, str):
                start: Json = {"type": "text", "text": ""}
                deltas = [{"type": "text_delta", "text": word} for word in re.findall(r"\S+\s*|\s+", block)]
            elif isinstance(block, Thought):
                start = {"type": "thinking", "thinking": "", "signature": ""}
                deltas = [
                    {"type": "thinking_delta", "thinking": block.text},
                    {"type": "signature_delta", "signature": "signed"},
                ]
            else:
                start = {
                    "type": "tool_use",
                    "id": f"toolu_{next(self._ids)}_{time.time_ns()}",
                    "name": block.tool,
                    "input": {},
                }
                deltas = [{"type": "input_json_delta", "partial_json": json.dumps(block.input)}]
            yield {"type": "content_block_start", "index": index, "content_block": start}
            for delta in deltas:
                time.sleep(self.word_delay)
                yield {"type": "content_block_delta", "index": index, "delta": delta}
            yield {"type": "content_block_stop", "index": index}
        reason = "tool_use" if any(isinstance(block, Call) for block in blocks) else "end_turn"
        yield {"type": "message_delta", "delta": {"stop_reason": reason}, "usage": {"output_tokens": 200}}
        yield {"type": "message_stop"}

    def answer(self, path: str, request: Json) -> int | Iterator[Json]:
        """The events of a streamed answer, or an HTTP status."""
        if path.partition("?")[0] != "/v1/messages":
            return 404
        turns = [(message["role"] == "assistant", _prose(message)) for message in request["messages"]]
        step = self.choose(turns) if request.get("tools") else self._fallback
        return step if isinstance(step, int) else self.stream(request, step)


def _prose(message: Json) -> str:
    content = message["content"]
    return content if isinstance(content, str) else "\n".join(block.get("text", "") for block in content)


class _Handler(BaseHTTPRequestHandler):
    server: ScriptedModel

    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.keys.update(filter(None, map(self.headers.get, ("X-Api-Key", "X-Goog-Api-Key", "Authorization"))))
        self.server.on_request(request)
        answer = self.server.answer(self.path, request)
        self.send_response(answer if isinstance(answer, int) else 200)
        self.send_header("Content-Type", "application/json" if isinstance(answer, int) else "text/event-stream")
        for header in self.server.headers.items():
            self.send_header(*header)
        self.end_headers()
        with suppress(ConnectionError):
            if isinstance(answer, int):
                error = {"type": "api_error", "message": f"scripted failure: {self.responses.get(answer, ('',))[0]}"}
                self.wfile.write(json.dumps({"type": "error", "error": error}).encode())
                return
            for event in answer:
                name = f"event: {event['type']}\n" if "type" in event else ""
                self.wfile.write(f"{name}data: {json.dumps(event)}\n\n".encode())

    def log_message(self, format: str, *args: Any) -> None:
        pass
