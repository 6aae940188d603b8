"""The table of routes. No route can be added without saying what it needs from its caller."""

import re
from collections.abc import Awaitable, Callable
from typing import NamedTuple

from trimtab_server.api.access import Need
from trimtab_server.api.call import Call

# What it returns is sent as JSON, unless it is a response already.
Handler = Callable[[Call], Awaitable[object]]
Decorator = Callable[[Handler], Handler]


class Route(NamedTuple):
    methods: tuple[str, ...]
    path: str  # aiohttp's syntax; `{id:.+}` takes slashes too
    need: Need
    handler: Handler

    @property
    def literal_length(self) -> int:
        return len(re.sub(r"\{[^}]*\}", "", self.path))


class Routes(list[Route]):
    def get(self, path: str, need: Need) -> Decorator:
        return self._add(("GET",), path, need)

    def put(self, path: str, need: Need) -> Decorator:
        """Declares a route for both PUT and POST, since clients write with either."""
        return self._add(("PUT", "POST"), path, need)

    def delete(self, path: str, need: Need) -> Decorator:
        return self._add(("DELETE",), path, need)

    def need_of(self, handler: Handler) -> Need:
        return next(route.need for route in self if route.handler is handler)

    def _add(self, methods: tuple[str, ...], path: str, need: Need) -> Decorator:
        def register(handler: Handler) -> Handler:
            self.append(Route(methods, path, need, handler))
            return handler

        return register
