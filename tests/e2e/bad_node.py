"""Options for `Launch` and `run` that plant a fault of tests/faults/bad_node.cpp. Rank r is then on "node<r>"."""

import re
import time

TIMEOUT = 2
GRACE = 5
PIECE = 15_360  # The floats in one piece of a long message.
NAMED_NODES = {"fault": "bad_node", "env": {"NODE_NAMES": "1"}}


def bad(call, action, **conditions):
    settings = {"call": call, "action": action, **conditions}
    env = {f"BAD_{name.upper()}": str(value) for name, value in settings.items()}
    return {"fault": "bad_node", "env": {"NODE_NAMES": "1", **env}}


def blamed(message):
    """The ranks that a message names together with their node."""
    pairs = re.findall(r"rank (\d+) \(node node(\d+)", message)
    assert all(rank == node for rank, node in pairs), message
    return [int(rank) for rank, _ in pairs]


def finish_in_time(launch, expect=4):
    """Call it at the moment of the fault."""
    start = time.monotonic()
    result = launch.finish(expect, timeout=30)
    assert time.monotonic() - start < TIMEOUT + GRACE, result.stderr
    return result


def finish_after_strike(launch, expect=4):
    launch.wait_until(lambda: "bad_node: struck" in launch.stderr)
    return finish_in_time(launch, expect)
