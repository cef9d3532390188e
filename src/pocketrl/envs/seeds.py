"""Three bands of seeds, so that no reported episode was trained on or helped to choose a policy."""

REPORT_SEEDS, CHECK_SEEDS, TRAINING_SEEDS = (range(k * 2**29, (k + 1) * 2**29) for k in range(3))
