import gc

from torch.profiler import ProfilerActivity, profile


def bytes_left_by(function):
    """What `function` returns, and the bytes of tensor memory that it left allocated."""
    gc.collect()  # Or an earlier test's garbage may be freed meanwhile, and be subtracted.
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as recording:
        result = function()
    return result, sum(event.self_cpu_memory_usage for event in recording.events())


def largest_allocation_in(function):
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as recording:
        function()
    return max(event.self_cpu_memory_usage for event in recording.events())
