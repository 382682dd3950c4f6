"""Networks: backbones, heads, training and the saved format."""
