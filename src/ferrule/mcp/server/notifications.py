"""Telling clients of either era what has changed behind this server."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from typing import Any

from mcp import MCPError, types
from mcp.server.subscriptions import (
    InMemorySubscriptionBus,
    ListenHandler,
    PromptsListChanged,
    ResourcesListChanged,
    ResourceUpdated,
    ServerEvent,
    ToolsListChanged,
)

from ferrule.mcp.client.toolset import MCPServer
from ferrule.mcp.server.call import Request
from ferrule.mcp.server.relay import Relay, Route

MAX_SUBSCRIPTIONS = 1000  # of one client


class _Subscriber:
    """One client's subscriptions, each passed on to the servers that may have the resource."""

    def __init__(self) -> None:
        self.routes: dict[str, list[Route]] = {}

    async def add(self, uri: str, relay: Relay) -> None:
        if len(self.routes) >= MAX_SUBSCRIPTIONS:
            raise MCPError(types.INVALID_PARAMS, f"A client may subscribe to {MAX_SUBSCRIPTIONS:,} resources.")
        routes = await relay.resource_routes(uri)
        if self.routes.setdefault(uri, routes) is routes:
            for server, own in routes:
                server.subscribe(own)

    def remove(self, uri: str) -> None:
        for server, own in self.routes.pop(uri, ()):
            server.unsubscribe(own)


class Notifications:
    def __init__(self, relay: Relay, servers: list[MCPServer]) -> None:
        self.bus = InMemorySubscriptionBus()
        self._relay, self._servers = relay, servers
        self._listen = ListenHandler(self.bus)
        self._subscribers: dict[int, _Subscriber] = {}  # by the id of a handshake, or of a request to listen
        self._seen: dict[Route, int] = {}

    async def forward(self) -> None:
        """Publish what the servers behind this one have announced since the last time."""
        watched: list[tuple[Route, ServerEvent]] = []
        for server in self._servers:
            watched.append((Route(server, "prompts"), PromptsListChanged()))
            watched.append((Route(server, "resources"), ResourcesListChanged()))
        for subscriber in self._subscribers.values():
            for uri, routes in subscriber.routes.items():
                watched += [(route, ResourceUpdated(uri)) for route in routes]
        before = self._seen
        self._seen = {route: route.server.revision(route.name) for route, _ in watched}
        changed = [event for route, event in watched if self._seen[route] > before.get(route, 0)]
        for event in dict.fromkeys(changed):
            await self.bus.publish(event)

    async def listen(self, request: Request, params: types.SubscriptionsListenRequestParams) -> Any:
        async with self._subscriber(id(params), params.notifications.resource_subscriptions or ()):
            return await self._listen(request, params)

    async def announce(self, request: Request, _: Any) -> None:
        """Lasts as long as a handshake-era session, whose client is told of changed lists without subscribing."""
        session, changed = request.session, asyncio.Event()
        unsent: dict[ServerEvent, None] = {}

        def note(event: ServerEvent) -> None:
            unsent[event] = None
            changed.set()

        unsubscribe = self.bus.subscribe(note)
        try:
            async with self._subscriber(id(session.client_params)) as subscriber:
                while unsent or await changed.wait():
                    changed.clear()
                    event = next(iter(unsent))
                    del unsent[event]
                    if isinstance(event, ToolsListChanged):
                        await session.send_tool_list_changed()
                    elif isinstance(event, PromptsListChanged):
                        await session.send_prompt_list_changed()
                    elif isinstance(event, ResourcesListChanged):
                        await session.send_resource_list_changed()
                    elif event.uri in subscriber.routes:
                        await session.send_resource_updated(event.uri)
        finally:
            unsubscribe()

    async def subscribe(self, request: Request, params: types.SubscribeRequestParams) -> dict[str, Any]:
        if not (subscriber := self._subscribers.get(id(request.session.client_params))):
            raise MCPError(types.INVALID_REQUEST, "Send notifications/initialized first.")
        await subscriber.add(params.uri, self._relay)
        return {}

    async def unsubscribe(self, request: Request, params: types.UnsubscribeRequestParams) -> dict[str, Any]:
        if subscriber := self._subscribers.get(id(request.session.client_params)):
            subscriber.remove(params.uri)
        return {}

    @asynccontextmanager
    async def _subscriber(self, key: int, uris: Iterable[str] = ()) -> AsyncIterator[_Subscriber]:
        subscriber = self._subscribers[key] = _Subscriber()
        try:
            for uri in uris:
                await subscriber.add(uri, self._relay)
            yield subscriber
        finally:
            self._subscribers.pop(key, None)
            for uri in list(subscriber.routes):
                subscriber.remove(uri)
