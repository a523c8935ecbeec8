"""Reading and writing files: images, masks, folder listings, atomic writes."""
