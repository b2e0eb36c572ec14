"""Recording what the tools change, and taking it back."""
