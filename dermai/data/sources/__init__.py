"""Reading labelled images as people download or keep them."""
