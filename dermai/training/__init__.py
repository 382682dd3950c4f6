"""Training fold models on a frozen or a fine-tuned trunk, here or on a cluster."""
