"""Fail unless the named API sees a call of a Cython function that was built for tracing."""

import sys

from traced import compiled


def interpreted():
    return 1


def workload():
    interpreted()
    compiled()


def with_hook(install, wanted):
    seen = set()

    def hook(frame, event, arg):
        if event == wanted:
            seen.add(frame.f_code.co_name)
        return hook

    install(hook)
    workload()
    install(None)
    return seen


def with_cprofile():
    import cProfile

    profile = cProfile.Profile()
    profile.runcall(workload)
    # An entry for a built-in has a string in place of a code object.
    return {getattr(entry.code, "co_name", None) for entry in profile.getstats()}


def with_monitoring():
    seen = set()
    monitoring = sys.monitoring
    tool, event = monitoring.PROFILER_ID, monitoring.events.PY_START
    monitoring.use_tool_id(tool, "observe")
    monitoring.register_callback(tool, event, lambda code, offset: seen.add(code.co_name))
    monitoring.set_events(tool, event)
    workload()
    monitoring.set_events(tool, 0)
    return seen


OBSERVERS = {
    "settrace": lambda: with_hook(sys.settrace, "line"),
    "setprofile": lambda: with_hook(sys.setprofile, "call"),
    "cprofile": with_cprofile,
    "monitoring": with_monitoring,
}

api = sys.argv[1]
names = OBSERVERS[api]()
if "interpreted" not in names:
    sys.exit(f"probe never fired: {api} did not see the Python function")
if "compiled" not in names:
    sys.exit(f"{api} got no events from Cython code")
