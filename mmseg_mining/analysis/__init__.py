"""From a map to hectares: by class, by permit, against a reference, and between dates."""
