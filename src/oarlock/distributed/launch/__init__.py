"""`python -m oarlock.distributed.launch`."""
