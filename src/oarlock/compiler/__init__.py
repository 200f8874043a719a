"""From op calls to a program, from a program to its gradients, and from there to running code."""
