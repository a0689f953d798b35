"""Running trials: Ray Tune, here or in a Slurm allocation."""
