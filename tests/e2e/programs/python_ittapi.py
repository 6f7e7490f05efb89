"""What Intel's Python package offers."""

import ittapi


@ittapi.task
def decorated():
    pass


ittapi.thread_set_name("python main")
phases = ittapi.domain("py::phases")
outer = ittapi.id(phases)
with ittapi.task("outer", domain=phases, id=outer):
    decorated()
    first, second = ittapi.overlapped_task("first"), ittapi.overlapped_task("second")
    first.begin()
    second.begin()
    first.end()
    second.end()
    with ittapi.event("event"):
        pass
    with ittapi.paused_region(), ittapi.task("paused"):
        pass
with ittapi.task("afterwards", parent=outer):
    pass
