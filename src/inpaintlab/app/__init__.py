"""The local page of `inpaintlab app`."""
