"""Every way in and out: scenes, masks, vector layers, and the formats of `docs/formats.md`."""
