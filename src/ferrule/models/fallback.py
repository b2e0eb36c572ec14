"""Several models as one: the next takes over when a provider fails."""

import logging
from collections.abc import Sequence

from ferrule.core.errors import ContextOverflow, ProviderError
from ferrule.core.events import Reset
from ferrule.core.messages import Assistant
from ferrule.core.protocols import Model, Request, Sink

log = logging.getLogger("ferrule")


class Fallback(Model):
    """A run stays with the model that last answered it, so it waits out a dead provider only once."""

    def __init__(self, models: Sequence[Model]) -> None:
        self.models = tuple(models)
        self.name, self.provider = models[0].name, models[0].provider
        self.max_tools = min(filter(None, (model.max_tools for model in models)), default=None)
        self.adds_tools = all(model.adds_tools for model in models)
        self.secrets = tuple(dict.fromkeys(secret for model in models for secret in model.secrets))

    @property
    def context_window(self) -> int | None:  # type: ignore[override]
        """The smallest, since any of the models may get any request."""
        return min(filter(None, (model.context_window for model in self.models)), default=None)

    async def generate(self, request: Request, sink: Sink | None) -> Assistant:
        first: Model = request.memo.get(self, self.models[0])
        errors: list[ProviderError] = []
        for model in (first, *(model for model in self.models if model is not first)):
            if errors:
                log.warning("Falling back to %s. %s", model.name, errors[-1])
                if sink:
                    sink.emit(Reset(str(errors[-1])))
            try:
                message: Assistant = await model.generate(request, sink)
            except ContextOverflow:
                raise  # the loop mends this by sending less
            except ProviderError as error:
                errors.append(error)
            else:
                request.memo[self] = model
                return message
        errors[0].args = ("\n".join(["Every model failed.", *map(str, errors)]),)
        raise errors[0]

    async def close(self) -> None:
        for model in self.models:
            await model.close()

    def __repr__(self) -> str:
        return f"Fallback({', '.join(model.name for model in self.models)})"
