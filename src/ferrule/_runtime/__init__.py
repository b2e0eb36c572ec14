"""Threads, event loops and processes: the plumbing under the rest, which knows nothing of agents."""
