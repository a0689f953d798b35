"""Mirror the results folder into MLflow. Trials never talk to it, so it cannot hold one up."""

from .child import mirroring

__all__ = ["mirroring"]
