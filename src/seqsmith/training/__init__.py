"""The one trainer. It knows a task only through the protocol in `task`.

`session` takes a `job` to a finished `runfolder`. The loop is in `trainer`, and one turn of it in `step`.
"""
