"""A workspace: its paths, how it is made and upgraded, and the stamps that tell DVC what changed."""
