"""Layer 4: uses what training made. Translating, scores, reports, comparisons and trackers."""
