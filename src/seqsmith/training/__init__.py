"""The one trainer. It knows a task only through the protocol in `task`."""
