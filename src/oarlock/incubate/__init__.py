"""`paddle.incubate`: what Paddle has not yet moved into its main packages."""
