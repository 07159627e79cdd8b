"""Decodes part of a JPEG without reading the codes of the rest. docs/seek-points.md says how."""
