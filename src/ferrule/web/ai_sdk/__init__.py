"""The AI SDK's protocol.

A turn is one assistant message. Calls are marked `providerExecuted`, which keeps the client from running them,
until the run pauses for the client's result.
"""
