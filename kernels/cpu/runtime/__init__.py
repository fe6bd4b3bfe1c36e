"""What kernels need in order to run: the compile policy, the disk cache and the threads."""
