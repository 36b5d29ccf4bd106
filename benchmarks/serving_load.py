"""A load generator light enough to share the server's cores: one thread, and requests written as bytes."""

import json
import re
import selectors
import socket
import statistics
import time
from collections.abc import Sequence
from dataclasses import dataclass, field

CLIENTS = 32
PROMPT, LENGTH = "ROMEO:", 200

_CONTENT_LENGTH = re.compile(rb"(?i)\r\ncontent-length: (\d+)")


@dataclass
class Load:
    seconds: float = 0.0
    latencies: list[float] = field(default_factory=list)
    errors: int = 0  # any status but 200, or a text of another length
    texts: dict[int, str] = field(default_factory=dict)  # the first answer to each seed
    differing: int = 0  # later answers that were not the same

    @property
    def rate(self) -> float:
        return len(self.latencies) / self.seconds

    def milliseconds(self, percentile: int) -> float:
        return 1000 * statistics.quantiles(self.latencies, n=100, method="inclusive")[percentile - 1]


def _request(seed: int) -> bytes:
    body = json.dumps({"model": "lm", "prompt": PROMPT, "max_tokens": LENGTH, "seed": seed}).encode()
    head = b"POST /v1/completions HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
    return b"%bContent-Length: %d\r\n\r\n%b" % (head, len(body), body)


def send_load(ports: Sequence[int], count: int, seeds: int, load: Load | None = None) -> Load:
    """Each client keeps its connection, and asks again as soon as it is answered. Adds to `load`."""
    load = load or Load()
    requests, numbers = [_request(seed) for seed in range(seeds)], iter(range(count))
    asked: dict[socket.socket, tuple[int, float, bytearray]] = {}

    def ask(client: socket.socket) -> None:
        if (number := next(numbers, None)) is None:
            selector.unregister(client)
            client.close()
            return
        asked[client] = number % seeds, time.perf_counter(), bytearray()
        client.sendall(requests[number % seeds])

    with selectors.DefaultSelector() as selector:
        began = time.perf_counter()
        for number in range(CLIENTS):
            client = socket.create_connection(("127.0.0.1", ports[number % len(ports)]))
            selector.register(client, selectors.EVENT_READ)
            ask(client)
        while selector.get_map():
            if not (ready := selector.select(timeout=120)):
                raise TimeoutError("the server has stopped answering")
            for key, _ in ready:
                seed, sent, received = asked[key.fileobj]
                if not (more := key.fileobj.recv(65536)):
                    raise ConnectionError("the server closed a connection")
                received += more
                head, blank, body = received.partition(b"\r\n\r\n")
                if not blank or len(body) < int(_CONTENT_LENGTH.search(head)[1]):
                    continue
                load.latencies.append(time.perf_counter() - sent)
                ask(key.fileobj)
                text = json.loads(body)["choices"][0]["text"] if head.startswith(b"HTTP/1.1 200") else ""
                if len(text) != LENGTH:
                    load.errors += 1
                elif load.texts.setdefault(seed, text) != text:
                    load.differing += 1
    load.seconds += time.perf_counter() - began
    return load
