"""A scripted model behind the APIs of Anthropic, OpenAI and Google, for a network of its own.

It makes the given tool calls, one in each turn, and then says that it is done. It prints its URL,
and keeps the latest request that offered tools in a file.
"""

import itertools
import json
import subprocess
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

LAST_WORDS = "The script has ended."
ids = (f"call_{number}" for number in itertools.count())


def anthropic(call):
    usage = {"input_tokens": 1, "output_tokens": 1}
    message = {"id": next(ids), "type": "message", "role": "assistant", "model": "scripted"}
    block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": LAST_WORDS}
    if call:
        block = {"type": "tool_use", "id": next(ids), "name": f"mcp__sandpit__{call[0]}"}
        block["input"] = {}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(call[1])}
    reason = {"stop_reason": "tool_use" if call else "end_turn"}
    return [
        {"type": "message_start", "message": {**message, "content": [], "usage": usage}},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": reason, "usage": usage},
        {"type": "message_stop"},
    ]


def openai(call):
    content = [{"type": "output_text", "text": LAST_WORDS}]
    item = {"type": "message", "role": "assistant", "content": content}
    if call:
        item = {"type": "function_call", "call_id": next(ids), "namespace": "mcp__sandpit"}
        item |= {"name": call[0], "arguments": json.dumps(call[1])}
    return [
        {"type": "response.output_item.done", "item": item},
        {"type": "response.completed", "response": {"id": next(ids)}},
    ]


def google(call):
    part = {"text": LAST_WORDS}
    if call:
        part = {"functionCall": {"name": f"mcp_sandpit_{call[0]}", "args": call[1]}}
    return [
        {"candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}]}
    ]


# The end of each path, its events, and what marks a tool's result in a request.
APIS = [
    ("/v1/messages", anthropic, '"tool_result"'),
    ("/v1/responses", openai, '"function_call_output"'),
    (":streamGenerateContent", google, '"functionResponse"'),
]


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        for ending, events_for, mark in APIS:
            if self.path.partition("?")[0].endswith(ending):
                return self.stream(events_for(self.next_call(request, mark)))
        self.send_error(404)

    def next_call(self, request, mark):
        if not request.get("tools"):  # such as a request for the conversation's title
            return None
        text = json.dumps(request)
        Path(sys.argv[1]).write_text(text)
        return [*json.loads(sys.argv[2]), None][text.count(mark)]

    def stream(self, events):
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        for event in events:
            name = f"event: {event['type']}\n" if "type" in event else ""
            self.wfile.write(f"{name}data: {json.dumps(event)}\n\n".encode())


subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
    print(f"http://127.0.0.1:{server.server_port}", flush=True)
    server.serve_forever()
