"""What /metrics reports. No label takes its value from a request, so the number of series is bounded."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30)


class Metrics:
    def __init__(self) -> None:
        self.registry = own = CollectorRegistry()
        ProcessCollector(registry=own)
        self.requests = Counter(
            "seqsmith_requests",
            "Requests; status 499 means the client left.",
            ["route", "status"],
            registry=own,
        )
        self.seconds = Histogram(
            "seqsmith_request_seconds", "Time to the last byte.", ["route"], registry=own, buckets=_BUCKETS
        )
        self.in_progress = Gauge("seqsmith_requests_in_progress", "Requests that hold a place.", registry=own)
        self.places = Gauge("seqsmith_places", "Workers plus queue.", registry=own)
        self.symbols = Counter(
            "seqsmith_generated_symbols", "Symbols in completions.", ["model"], registry=own
        )
        self.inputs = Counter(
            "seqsmith_inputs", "Inputs predicted, scored or embedded.", ["model"], registry=own
        )
        self.reloads = Counter(
            "seqsmith_reloads", "Replaced files, loaded or refused.", ["model", "outcome"], registry=own
        )
