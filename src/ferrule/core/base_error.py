"""The base of Ferrule's errors.

It carries a `Reply`, whose module is far above this one. So the type is declared in the stub beside this file.
"""


class FerruleError(Exception):
    """The base of Ferrule's errors.

    When one ends a run, `reply` holds the conversation so far, and `reply.resume()` goes on from there.
    """

    reply = None

    @property
    def messages(self):
        """The conversation up to the error."""
        return tuple(self.reply.messages) if self.reply else ()
