"""Claude and Gemini on the clouds that sell them: the same codecs, with another address and sign-in."""
