"""What every fit shares: the loop, parameters, objectives, calibration and checkpoints."""
