"""The baseline server: a character LSTM behind FastAPI and PyTorch. Nothing here uses Seqsmith.

It loads the network once, keeps no graph, takes one thread a request, and runs on the same uvicorn as
Seqsmith does, with no log.
"""

import json
import socket
import sys
from pathlib import Path

import torch
import uvicorn
from fastapi import FastAPI
from pydantic import BaseModel
from safetensors.torch import load_file

from benchmarks.stock import Network


class Request(BaseModel):
    prompt: str
    max_tokens: int
    seed: int


def create_app(folder: Path) -> FastAPI:
    """The folder holds weights.safetensors and symbols.json."""
    weights, symbols = (
        load_file(folder / "weights.safetensors"),
        json.loads((folder / "symbols.json").read_text()),
    )
    numbers = {symbol: number for number, symbol in enumerate(symbols)}
    network = Network(*weights["output.weight"].shape).eval()
    network.load_state_dict(weights)
    app = FastAPI()

    @app.post("/v1/completions")
    def complete(request: Request) -> dict:  # not `async`, so FastAPI runs it on its pool of threads
        generator = torch.Generator().manual_seed(request.seed)
        ids, state, text = torch.tensor([[numbers[symbol]] for symbol in "\n" + request.prompt]), None, []
        with torch.inference_mode():
            for _ in range(request.max_tokens):
                logits, state = network(ids, state)
                ids = torch.multinomial(logits[-1].softmax(dim=1), 1, generator=generator)
                text.append(symbols[ids.item()])
        return {"choices": [{"text": "".join(text)}]}

    return app


def main(folder: str, onednn: str) -> None:
    torch.set_num_threads(1)
    torch.backends.mkldnn.enabled = onednn == "True"
    app = create_app(Path(folder))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        print(f"serving at http://127.0.0.1:{listener.getsockname()[1]}", file=sys.stderr, flush=True)
        uvicorn.Server(uvicorn.Config(app, log_level="error", access_log=False)).run([listener])


if __name__ == "__main__":
    main(*sys.argv[1:])
