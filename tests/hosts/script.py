"""What the scripted model does: the tools that it calls, in order."""

from typing import NamedTuple


class Step(NamedTuple):
    tool: str
    """The server's own name for the tool. Hosts and the gateway put prefixes before it."""
    arguments: dict


ORDER = "ORD-20251124-001"

# A read with structured content, a write, and a write whose handler asks its user.
TRIAGE = [
    Step("check_pool", {}),
    Step("scale_connection_pool", {"size": 20}),
    Step("cancel_order", {"orderId": ORDER, "reason": "Checkout failed"}),
]
