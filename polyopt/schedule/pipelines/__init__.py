"""Pipelines of stencils over pictures, which run by rows through rolling buffers. Start at `pipeline.py`."""
