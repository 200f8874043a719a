from oarlock.distributed.launch.main import launch

launch()
