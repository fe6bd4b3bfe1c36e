"""What a fitted model does: queries, scorers, top-N lists, fold-in, cold start and updates."""
