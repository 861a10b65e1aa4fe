"""Proposes reflections from the server's log of queries, and finds those that nobody uses."""

from spark_ice.suggesting.proposing import Proposal, Suggestions, suggest

__all__ = ["Proposal", "Suggestions", "suggest"]
