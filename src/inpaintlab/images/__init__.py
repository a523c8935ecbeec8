"""Image files: decoding, holes, folder listings and pairing."""
