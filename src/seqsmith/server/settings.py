"""The settings of the server: its capacity, and the limits on a request."""

from dataclasses import dataclass

from seqsmith.settings import Seconds, Strings, setting

KEY_VARIABLE = "SEQSMITH_API_KEY"


@dataclass(frozen=True, kw_only=True)
class ServingSettings:
    workers: int | None = setting(
        None, "Requests or batches computed at once; one a core by default.", least=1, most=1024
    )
    queue: int = setting(64, "Further requests that may be in progress; any more get 429.", least=0)
    client_timeout: Seconds = setting(
        30, "The longest that a request waits for its client to send or to read, in all.", above=0, most=86400
    )
    watch: Seconds = setting(1, "Look this often for replaced model files; 0 for never.", least=0, most=86400)
    allow_host: Strings = setting(
        (), "A name that clients call the server by, if it has no key; * for any. May be repeated."
    )
    allow_origin: Strings = setting(
        (),
        "A site whose pages may call it (CORS), as https://example.com; * for any. May be repeated.",
    )

    max_body: int = setting(2_000_000, "Bytes in a request's body.", least=1)
    max_inputs: int = setting(1024, "Inputs in a request, or prompts × n.", least=1)
    max_prompt: int = setting(8192, "Characters in a prompt, or in any other text of a request.", least=1)
    max_tokens: int = setting(4096, "Symbols in an output.", least=1)
    max_beam: int = setting(32, "The widest beam, and the most samples of one input.", least=1)
    max_search: int = setting(16_384, "Beam × output length, for one input.", least=1)
    max_work: int = setting(250_000, "Symbols that a request may have the model read and write.", least=1)
    max_numbers: int = setting(250_000, "Entries of logprobs, n_best and attention in an answer.", least=1)
    max_pixels: int = setting(8_000_000, "Pixels in all the images of a request.", least=1)


@dataclass(frozen=True, kw_only=True)
class ListeningSettings:
    host: str = setting("127.0.0.1", f"The address to listen on. Beyond loopback, set {KEY_VARIABLE}.")
    port: int = setting(8000, "The port; 0 takes a free one.", least=0, most=65535)
    keyless: bool = setting(False, "Listen beyond loopback with no key: anyone there can use the models.")
    # Above the 60 s for which load balancers keep an idle connection, so that none sends into a closing one.
    idle_timeout: Seconds = setting(
        75, "Close a connection that takes this long to bring a request's headers.", above=0, most=86400
    )
    drain: Seconds = setting(30, "After SIGTERM, the time that requests get to finish.", above=0, most=86400)
    access_log: bool = setting(False, "Log each request.")
