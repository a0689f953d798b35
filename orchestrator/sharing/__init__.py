"""Move results between folders: bundles, merging, and imports."""
