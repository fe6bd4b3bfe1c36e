"""The public methods of a fitted model, by task. `Model` assigns them in its body."""
