"""One reading of a graph, which formulas, pictures and diagnoses share."""
