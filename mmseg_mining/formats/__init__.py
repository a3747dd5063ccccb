"""What users keep on disk. Every format carries a version, and `docs/formats.md` describes it."""
