"""A memory profiler for ML and GPU programs."""

from floodmark._command import Error
from floodmark._loading import Recording, load
from floodmark._recorder import record, scope, step

__all__ = ["Error", "Recording", "load", "record", "scope", "step"]
