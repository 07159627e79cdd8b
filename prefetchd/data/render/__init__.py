"""From a scene to its pixels, and from an outline to its mask."""
