"""Several models as one: the next takes over when a provider fails."""

from collections.abc import Sequence

from ferrule._runtime.logs import log
from ferrule.core.errors import ContentRejected, ContextOverflow, ProviderError, RequestTooLarge
from ferrule.core.events import Reset
from ferrule.core.messages import Assistant
from ferrule.core.protocols import Model, Request, Sink
from ferrule.models.errors import OverTokenRate


class Fallback(Model):
    """A run stays with the model that last answered it, so it waits out a dead provider only once."""

    def __init__(self, models: Sequence[Model]) -> None:
        self.models = tuple(models)
        self.name, self.provider = models[0].name, models[0].provider
        self.max_tools = min(filter(None, (model.max_tools for model in models)), default=None)
        self.adds_tools = all(model.adds_tools for model in models)

    @property
    def secrets(self) -> tuple[str, ...]:  # type: ignore[override]
        return tuple(dict.fromkeys(secret for model in self.models for secret in model.secrets))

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
            except ProviderError as error:
                if isinstance(error, ContextOverflow) and not isinstance(error, OverTokenRate):
                    raise  # the loop mends this by sending less
                errors.append(error)
            else:
                request.memo[self] = model
                return message
        # An error that the loop can mend by changing the request leaves the run a way on.
        mendable = [error for error in errors if isinstance(error, ContextOverflow | RequestTooLarge | ContentRejected)]
        raised = (mendable or errors)[0]
        raised.args = ("\n".join(["Every model failed.", *map(str, errors)]),)
        raise raised

    async def close(self) -> None:
        for model in self.models:
            await model.close()

    def __repr__(self) -> str:
        return f"Fallback({', '.join(model.name for model in self.models)})"
