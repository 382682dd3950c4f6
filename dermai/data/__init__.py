"""Images and labels: reading, checking, splitting and augmenting."""
