"""From scenes and labels to a dataset folder, with no ground or mine in two splits."""
