"""Using a saved model: prediction, explanation, export and HTTP."""
