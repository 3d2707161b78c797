"""Code that is shared between operators, or between an operator and its routes."""
