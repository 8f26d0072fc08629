"""Scores files, for `Predictor.score_files` and `tfcy run`. This needs the `tables` extra."""
