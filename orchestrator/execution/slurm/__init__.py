"""Slurm: profiles, submitting through submitit, and what runs inside an allocation."""
