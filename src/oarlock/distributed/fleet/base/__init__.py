"""`paddle.distributed.fleet.base`, where Paddle code looks for the topology."""
