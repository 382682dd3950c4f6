"""The pieces of work on which DermAI and its peers are compared. Each yields rows of the table."""
